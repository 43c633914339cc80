"""A program that has no protos finds the API by reflection."""

import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.stubs import TIMEOUT
from tests.support.waiting import eventually

SERVICES = ["shardq.v1.TaskService", "shardq.v1.AdminService"]


def test_reflection_is_enough_to_enqueue(api, queue):
    database = ProtoReflectionDescriptorDatabase(api.channel)
    assert {*SERVICES, "grpc.health.v1.Health"} <= set(database.get_services())
    method = DescriptorPool(database).FindServiceByName(SERVICES[0]).methods_by_name["Enqueue"]
    request = GetMessageClass(method.input_type)(tasks=[{"queue": queue, "key": "k"}])
    call = api.channel.unary_unary(f"/{SERVICES[0]}/Enqueue")
    response = call(request.SerializeToString(), timeout=TIMEOUT)
    [result] = GetMessageClass(method.output_type).FromString(response).results
    outcomes = result.DESCRIPTOR.fields_by_name["outcome"].enum_type.values_by_number
    assert outcomes[result.outcome].name == "ENQUEUE_OUTCOME_CREATED"
    assert api.pull_one(queue).key == "k"


@pytest.mark.parametrize("service", ["", *SERVICES])
def test_health_says_serving(api, service):
    check = health_pb2_grpc.HealthStub(api.channel).Check
    request = health_pb2.HealthCheckRequest(service=service)
    eventually(lambda: check(request).status == health_pb2.HealthCheckResponse.SERVING)
