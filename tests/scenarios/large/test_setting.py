"""Wherever a payload or a result enters, its own queue's max_payload decides."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq.v1.task_service_pb2 import (
    ENQUEUE_OUTCOME_CREATED,
    CallRequest,
    EnqueueStreamRequest,
    PublishRequest,
)
from tests.router.http.client import Http
from tests.scenarios.large.conftest import MIB
from tests.support.stubs import TIMEOUT, fails_with, seconds, settlement


def _alone(api, queue, data):
    api.enqueue(queue, payload=data)


def _in_columns(api, queue, data):
    api.enqueue_all([pb.NewTask(queue=queue, payload=each) for each in [b"a"] * 4 + [data]])


def _in_a_stream(api, queue, data):
    request = EnqueueStreamRequest(tasks=[pb.NewTask(queue=queue, payload=data)])
    list(api.tasks.EnqueueStream(iter([request]), timeout=TIMEOUT))


def _called(api, queue, data):
    task = pb.NewTask(queue=queue, payload=data, expire_time={"seconds": 1})
    api.tasks.Call(CallRequest(task=task), timeout=TIMEOUT)


def _published(api, queue, data):
    api.configure(f"{queue}.roomier", topics=[queue], max_payload=16 * MIB)
    api.configure(queue, topics=[queue])
    api.publish(queue, pb.NewTask(payload=b"a"), pb.NewTask(payload=data))


def _scheduled(api, queue, data):
    task = pb.NewTask(queue=queue, payload=data)
    api.call("PutSchedule", schedule={"name": queue, "task": task, "every": seconds(10**8)})
    api.call("DeleteSchedule", name=queue)


def _in_a_chain(api, queue, data):
    api.chain("Start", queue, steps=[{"queue": queue, "payload": data}])


LIMITS = pytest.mark.parametrize("limit", [100, 3 * MIB // 2])


@LIMITS
@pytest.mark.parametrize(
    "send", [_alone, _in_columns, _in_a_stream, _called, _published, _scheduled, _in_a_chain]
)
def test_a_payload_may_reach_the_setting_and_no_more(api, queue, send, limit):
    api.configure(queue, max_payload=limit)
    with fails_with("INVALID_ARGUMENT", "max_payload", f"queue {queue};", str(limit)):
        send(api, queue, bytes(limit + 1))
    assert api.stats(queue).pending == 0
    send(api, queue, bytes(limit))


@LIMITS
@pytest.mark.parametrize("carrier", ["result", "reschedule", "value", "follow-up", "step"])
def test_so_may_whatever_a_settlement_carries(api, queue, carrier, limit):
    limited = f"{queue}.other" if carrier in ("follow-up", "step") else queue
    api.configure(limited, max_payload=limit)
    api.enqueue(queue)
    task = api.pull_one(queue)

    def settle(size):
        data = bytes(size)
        new = pb.NewTask(queue=limited, payload=data)
        action, fields = {
            "result": ("complete", {"result": data}),
            "reschedule": ("reschedule", {"payload": data}),
            "value": ("spawn", {"steps": [{"name": "s", "value": data}]}),
            "follow-up": ("complete", {"follow_ups": [new]}),
            "step": ("spawn", {"steps": [{"name": "s", "task": new}]}),
        }[carrier]
        return api.settle_all([settlement(task, action, **fields)])[0]

    refused = settle(limit + 1)
    assert (refused.outcome, refused.reason) == (pb.SETTLE_OUTCOME_REJECTED, "PAYLOAD_TOO_LARGE")
    assert f"max_payload of queue {limited};" in refused.error
    assert settle(limit).outcome == pb.SETTLE_OUTCOME_APPLIED


def test_in_a_partial_batch_only_that_task_is_refused(api, queue):
    api.configure(roomier := f"{queue}.roomier", max_payload=2 * MIB)
    tasks = [pb.NewTask(queue=name, payload=bytes(MIB + 1)) for name in (queue, roomier)]
    refused, stored = api.enqueue_all(tasks, allow_partial=True)
    assert (refused.reason, refused.retryable) == ("PAYLOAD_TOO_LARGE", False)
    assert stored.outcome == ENQUEUE_OUTCOME_CREATED


def test_it_has_a_default_and_a_range(api, queue):
    assert api.configure(queue, max_attempts=1).max_payload == MIB
    for beyond in (-1, 0, 16 * MIB + 1):
        with fails_with("INVALID_ARGUMENT", "max_payload", "16 MiB"):
            api.configure(queue, max_payload=beyond)


def test_every_router_follows_a_change_at_once(cluster, queue):
    for limit in range(100, 105):
        cluster.through(0).configure(queue, max_payload=limit)
        cluster.through(1).enqueue(queue, payload=bytes(limit))
    cluster.api.operate("DeleteQueue", name=queue)
    cluster.through(1).enqueue(queue, payload=bytes(200))


def test_lowering_it_leaves_stored_tasks_to_run(api, large_queue):
    api.enqueue(large_queue, "k", payload=bytes(2 * MIB))
    api.configure(large_queue, max_payload=10)
    assert api.settle(api.pull_one(large_queue), "reschedule") == "APPLIED"
    task = api.pull_one(large_queue)
    assert len(task.payload) == 2 * MIB
    assert api.settle(task, result=bytes(11)) == "REJECTED"
    assert api.settle(task) == "APPLIED"


def test_http_refuses_by_the_declared_length_and_takes_what_fits(cluster, api, queue):
    http, path = Http(cluster.routers[0].http), f"/v1/queues/{queue}/tasks?key=k"
    api.configure(queue, max_payload=2 * MIB)
    unsent = http.post(path, None, expect="100-continue", content_length=str(2 * MIB + 1))
    assert unsent.refused(413, "max_payload")
    assert http.post(path, iter([bytes(2 * MIB), b"chunked"])).refused(413, "max_payload")
    assert http.post(path, bytes(2 * MIB)).status == 201
    assert len(api.get(queue, "k").payload) == 2 * MIB


def test_invalid_tasks_of_a_partial_publish_are_refused_alone(api, queue):
    api.configure(queue, topics=[queue])
    mistakes = [{"queue": "q"}, {}, {"priority": 99}, {"payload": bytes(MIB + 1)}, {}]
    tasks = [pb.NewTask(key=str(index), **each) for index, each in enumerate(mistakes)]
    request = PublishRequest(topic=queue, tasks=tasks, allow_partial=True)
    reasons = [each.reason for each in api.tasks.Publish(request, timeout=TIMEOUT).results]
    assert reasons == ["INVALID_ARGUMENT", "", "INVALID_ARGUMENT", "PAYLOAD_TOO_LARGE", ""]
    assert {task.key for task in api.list_tasks(queue=queue)} == {"1", "4"}


def test_so_is_one_whose_copies_are_too_large(api, queue):
    for number in range(5):
        api.configure(f"{queue}.{number}", topics=[queue], max_payload=16 * MIB)
    tasks = [pb.NewTask(payload=bytes(13 * MIB)), pb.NewTask(key="small")]
    request = PublishRequest(topic=queue, tasks=tasks, allow_partial=True)
    refused, stored = api.tasks.Publish(request, timeout=TIMEOUT).results
    assert "64 MiB" in refused.error and not stored.reason
    assert [task.key for task in api.list_tasks(queue=f"{queue}.0")] == ["small"]
