"""POST /v1/queues/<queue>/tasks."""

import pytest

from shardq.v1.task_pb2 import NewTask
from shardq_router.http.task_options import OPTIONS


def test_the_body_is_the_payload_and_a_repeat_is_a_duplicate(http, api, queue):
    path, headers = f"/v1/queues/{queue}/tasks", {"idempotency_key": "é/1".encode()}
    created = http.post(path, b"\xff\0", content_type="image/png", cookie="a=b", **headers)
    assert (created.status, created.json["key"]) == (201, "é/1")
    repeated = http.post(path, b"other", **headers)
    assert (repeated.status, repeated.json["outcome"]) == (200, "ENQUEUE_OUTCOME_DUPLICATE")
    task = api.pull_one(queue)
    assert (task.key, task.payload) == ("é/1", b"\xff\0")
    assert task.headers == {"content-type": "image/png"}


def test_without_a_key_each_request_makes_a_task(http, api, queue):
    keys = {http.post(f"/v1/queues/{queue}/tasks").json["key"] for _ in range(2)}
    assert {task.key for task in api.pull_exactly(queue, 2)} == keys


def test_the_options_reach_the_task(http, api, queue):
    path = f"/v1/queues/{queue}/tasks?key=k&group=g%20h"
    options = "delay=1h&priority=-3&max_attempts=0&expire_time=2999-01-01T01:00%2B01:00"
    assert http.post(f"{path}&{options}&header=url=/a?b=c&header=x=").status == 201
    task = api.get(queue, "k", group="g h")
    assert task.due_time.seconds - task.create_time.seconds == 3600
    assert (task.priority, task.HasField("max_attempts")) == (-3, True)
    assert task.expire_time.ToJsonString() == "2999-01-01T00:00:00Z"
    assert task.headers == {"url": "/a?b=c", "x": ""}
    replaced = http.post(f"{path}&on_conflict=replace", b"new")
    assert (replaced.status, replaced.json["outcome"]) == (200, "ENQUEUE_OUTCOME_REPLACED")


def test_every_field_of_a_new_task_can_be_given():
    assert {*OPTIONS, "queue", "payload", "headers"} == set(NewTask.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("dealy=5", "'dealy' is not a parameter"),
        ("queue=other", "'queue' is not a parameter"),
        ("delay=soon", "delay: 'soon' is not a duration"),
        ("delay=5&due_time=now", "both delay and due_time"),
        ("group=a&group=b", "both group and group"),
        ("due_time=2030-01-01T00:00", "no time zone"),
        ("priority=10", "priority is 10"),
        ("priority=99999999999", "priority: "),
        ("on_conflict=1", "not one of keep, ensure"),
        ("group=%ff", "not UTF-8"),
        ("group=%00", "NUL"),
        ("key=other", "differ"),
        ("header=url", "NAME=VALUE"),
        ("header=a=1&header=a=2", "twice"),
    ],
)
def test_bad_options_are_refused_with_the_reason(http, queue, query, words):
    assert http.post(f"/v1/queues/{queue}/tasks?{query}", idempotency_key="k").refused(400, words)


def test_limits(http, api, queue):
    path = f"/v1/queues/{queue}/tasks"
    assert http.post(path, b"x" * (2**20 + 1)).refused(413, "1 MiB")
    assert http.post(path, b"x" * 2**20).status == 201
    assert http.post("/v1/queues/a%20b/tasks").refused(400, "queue is 'a b'")
