import base64
import json

import pytest
from grpc import StatusCode

from shardq.v1.admin_service_pb2 import Queue, UpdateQueueRequest
from shardq.v1.task_pb2 import NewTask
from shardq_cluster.errors import Invalid
from shardq_router.http.proto_json import parse_request
from shardq_router.http.statuses import HTTP_STATUS
from tests.router.http.client import finish

ENQUEUE = "/v1/TaskService/Enqueue"


def test_a_task_goes_in_and_comes_out_as_proto_json(http, api, queue):
    payload = base64.b64encode(bytes(range(256))).decode()
    task = {"queue": queue, "key": "ключ", "payload": payload, "delay": "60s", "maxAttempts": 2}
    created = http.rpc("TaskService/Enqueue", tasks=[task], allow_partial=False)
    assert created.headers["content-type"] == "application/json"
    assert created.json["results"][0]["outcome"] == "ENQUEUE_OUTCOME_CREATED"
    assert api.get(queue, "ключ").payload == bytes(range(256))
    read = http.rpc("TaskService/GetTask", queue=queue, key="ключ").json["task"]
    assert (read["payload"], read["maxAttempts"]) == (payload, 2)


def test_a_full_batch_is_accepted(http, api, queue):
    tasks = [{"queue": queue, "key": str(number)} for number in range(10_000)]
    assert len(http.rpc("TaskService/Enqueue", tasks=tasks).json["results"]) == 10_000
    assert api.stats(queue).pending == 10_000


def test_a_batch_of_the_largest_payloads_is_accepted(http, api, queue):
    task = {"queue": queue, "payload": base64.b64encode(bytes(1 << 20)).decode()}
    results = http.rpc("TaskService/Enqueue", tasks=[task] * 14).json["results"]
    assert api.get(queue, results[13]["key"]).payload == bytes(1 << 20)


@pytest.mark.parametrize("body", [b"", b"{}", b"\xef\xbb\xbf{}\r\n", "{}".encode("utf-16")])
def test_an_empty_request_however_it_was_saved(http, cluster, body):
    assert http.post("/v1/AdminService/GetCluster", body).json["name"] == cluster.name


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{'tasks': []}", "not valid JSON"),
        (b'{"tasks": "\xff"}', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        pytest.param(b'{"tasks": [' + b"{}," * 1_000_000 + b"{}]}", "in parts", id="crumbs"),
        ("[]", "the body must be a JSON object"),
        ('{"tasks": [], "tasks": []}', "'tasks' appears twice"),
        ('{"allowPartial": true, "allow_partial": false}', "also given as allow_partial"),
        ('{"tasks": [{"queue": "q", "dealy": "5s"}]}', "tasks[0] has the unknown field 'dealy'"),
        ('{"\\ud800": 1}', "unknown field"),
        ('{"tasks": [""]}', "tasks[0] must be a JSON object"),
        ('{"tasks": {"queue": "q"}}', "tasks"),
        ('{"tasks": [{"queue": "q", "payload": "hello world!!"}]}', "base64"),
        ('{"tasks": [{"queue": "q", "payload": {"a": 1}}]}', "base64"),
        ('{"tasks": [{"queue": "q", "key": "\\ud800"}]}', "key"),
        ('{"tasks": [{"queue": "q", "delay": 5}]}', "delay"),
        ('{"tasks": [{"queue": "q", "dueTime": "tomorrow"}]}', "dueTime"),
        ('{"tasks": [{"queue": "q", "priority": 1e999}]}', "priority"),
        ('{"tasks": [{"queue": "q", "onConflict": 1.5}]}', "ON_CONFLICT_KEEP"),
        ('{"tasks": [{"queue": "q", "onConflict": "KEEP"}]}', "KEEP"),
        ('{"tasks": [{"queue": "q", "headers": {"a": 1}}]}', "headers"),
        ('{"tasks": [{"queue": "no spaces"}]}', "tasks[0]: queue"),
        pytest.param(json.dumps({"tasks": [{}] * 10_001}), "the limit is 10000", id="many"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(http, body, words):
    answer = http.post(ENQUEUE, body)
    assert answer.refused(400, words)
    assert answer.json["code"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize("kind", [NewTask, Queue, UpdateQueueRequest])
def test_any_value_in_any_field_is_read_or_refused(kind):
    scalars = [None, True, -1, 10**400, 1.5, float("inf"), "", "é", "\ud800", "1e999s", "9" * 30]
    values = [*scalars, *([each] for each in scalars), *({"\ud800": each} for each in scalars)]
    for name in kind.DESCRIPTOR.fields_by_name:
        for value in values:
            try:
                assert isinstance(parse_request(kind, json.dumps({name: value}).encode()), kind)
            except Invalid as refusal:
                assert 0 < len(str(refusal).encode()) < 2000


def test_codes_become_statuses(http, api, queue):
    assert set(HTTP_STATUS) == set(StatusCode)
    assert http.rpc("TaskService/GetTask", queue=queue, key="k").refused(404)
    api.enqueue(queue, "k")
    api.pull_one(queue)
    leased = http.rpc("TaskService/Reschedule", queue=queue, key="k")
    assert (leased.status, leased.json["code"]) == (400, "FAILED_PRECONDITION")


def test_what_is_not_a_unary_rpc(http):
    assert http.rpc("TaskService/Subscribe").refused(501, "needs gRPC")
    assert http.rpc("TaskService/Enqeue").refused(404, "Enqeue")
    wrong_method = http.get(ENQUEUE)
    assert wrong_method.refused(405)
    assert wrong_method.headers["allow"] == "POST"


def test_await_answers_when_the_task_ends(http, api, queue):
    api.enqueue(queue, "k")
    waiting = http.start("POST", "/v1/TaskService/Await", json.dumps({"queue": queue, "key": "k"}))
    api.settle(api.pull_one(queue), result=b"yes")
    assert finish(waiting).json["task"]["result"] == "eWVz"
