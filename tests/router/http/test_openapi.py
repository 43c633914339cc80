"""/openapi.json says what the router does."""

import re
from contextlib import suppress

import hypothesis
import pytest

from shardq.v1 import admin_service_pb2, chain_service_pb2, task_service_pb2
from tests.router.http.client import Http

# These may wait for as long as a generated request says.
WAITING = re.compile(r"Await|Call$|Pull$|/call$|ReadOutput$|/output$")


def test_every_rpc_that_http_serves_is_described(http):
    answer = http.get("/openapi.json")
    served = {
        f"/v1/{service.name}/{method.name}"
        for module in (task_service_pb2, admin_service_pb2, chain_service_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
        if not method.server_streaming or method.name == "Pull"
    }
    assert {path for path in answer.json["paths"] if "Service/" in path} == served
    named = set(re.findall(r"#/components/schemas/([\w.]+)", answer.body.decode()))
    assert named == answer.json["components"]["schemas"].keys()


@pytest.fixture
def described(make_cluster):
    """A cluster of the test's own, and its document as schemathesis reads it."""
    import schemathesis  # Slow to import, and only slow tests need it.

    cluster = make_cluster()
    return cluster, schemathesis.openapi.from_dict(
        Http(cluster.routers[0].http).get("/openapi.json").json
    )


def send(cluster, case):
    """Fails on a 500, and on an answer that the document does not allow."""
    import requests
    from schemathesis.specs.openapi import checks

    waits = WAITING.search(case.path)
    with requests.Session() as session, suppress(*[requests.ReadTimeout] if waits else []):
        session.trust_env = False
        response = case.call(base_url=cluster.http, session=session, timeout=0.3 if waits else 60)
        assert response.status_code != 500, response.text
        case.validate_response(
            response,
            checks=[
                checks.status_code_conformance,
                checks.content_type_conformance,
                checks.response_headers_conformance,
                checks.response_schema_conformance,
            ],
        )
        return response


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_generated_requests_find_no_fault_and_no_mismatch(described):
    from schemathesis import GenerationMode

    cluster, schema = described
    for operation in (result.ok() for result in schema.get_all_operations()):
        takes_input = operation.method.lower() == "post" or "{" in operation.path
        for mode in GenerationMode if takes_input else [GenerationMode.POSITIVE]:

            @hypothesis.seed(1)
            @hypothesis.settings(
                max_examples=10,
                deadline=None,
                database=None,
                phases=[hypothesis.Phase.generate],
                suppress_health_check=list(hypothesis.HealthCheck),
            )
            @hypothesis.given(operation.as_strategy(generation_mode=mode))
            def run(case):
                send(cluster, case)

            run()
    assert all(node.running for node in cluster.nodes)


@pytest.mark.slow
def test_answers_with_real_records_match(described):
    """Generated requests seldom name anything that exists."""
    from schemathesis import openapi
    from schemathesis.core.failures import FailureGroup

    cluster, schema = described

    def rpc(name, /, **body):
        case = schema[f"/v1/{name}"]["POST"].Case(body=body, media_type="application/json")
        response = send(cluster, case)
        assert response.status_code == 200, response.text
        return response.json()

    rpc("AdminService/UpdateQueue", queue={"name": "q", "breaker": {}, "maxPending": "99"})
    rpc("TaskService/Enqueue", tasks=[{"queue": "q", "payload": "/w==", "headers": {"a": "b"}}])
    rpc("ChainService/StartChain", id="c", steps=[{"queue": "q", "delay": "0.001s"}])
    for task in cluster.api.pull_exactly("q", 2):
        failed = {"leaseToken": task.lease_token, "fail": {"error": "no", "permanent": True}}
        rpc("TaskService/Settle", settlements=[failed])
    rpc("AdminService/PutSchedule", schedule={"name": "s", "every": "99s", "task": {"queue": "q"}})
    assert rpc("AdminService/ListTasks", filter={"queue": "q"}, includePayloads=True)
    assert rpc("AdminService/SummarizeErrors", filter={"queue": "q"})
    assert rpc("AdminService/RetryTasks", filter={"queue": "q"}, rate=50.5)
    for listing in ("ListQueues", "ListSchedules", "ListOperations", "GetCluster"):
        assert rpc(f"AdminService/{listing}")
    assert rpc("ChainService/ListChains")

    # The check can fail.
    wrong = Http(cluster.routers[0].http).get("/openapi.json").json
    wrong["components"]["schemas"]["Queue"]["properties"]["lease"] = {"type": "integer"}
    schema = openapi.from_dict(wrong)
    with pytest.raises(FailureGroup):
        rpc("AdminService/GetQueue", name="q")
