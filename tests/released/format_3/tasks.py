"""Output, notices of deaths, large payloads, groups behind a death, and their settings."""

import json

from shardq.v1.task_pb2 import SETTLE_OUTCOME_APPLIED, Task
from shardq.v1.task_service_pb2 import AppendOutputRequest, ReadOutputRequest
from tests.released.common import DECADES, as_json, settings_of, tasks_in
from tests.support.stubs import TIMEOUT, fails_with, seconds
from tests.support.waiting import eventually

NAME = "format_3.tasks"
LISTED = ["mortal", "notices", "holding", "not-holding", "causes", "effects"]
QUEUES = [*LISTED, "large", "output"]
MAX_PAYLOAD = 3 << 20
LARGE = b"ab" * (1 << 20)


def _emit(api, task, offset, *values):
    append = {"lease_token": task.lease_token, "offset": offset, "values": values}
    [result] = api.tasks.AppendOutput(AppendOutputRequest(appends=[append]), TIMEOUT).results
    assert result.outcome == SETTLE_OUTCOME_APPLIED


def _output(api, key):
    return api.tasks.ReadOutput(ReadOutputRequest(queue="output", key=key), TIMEOUT)


def fill(cluster):
    api = cluster.api
    for queue in QUEUES:
        api.configure(queue, retention=DECADES)

    api.configure("mortal", on_dead="notices")
    api.enqueue("mortal", "doomed", tenant="acme")
    api.settle(api.pull_one("mortal"), "fail", error="no", error_type="Refusal", permanent=True)

    api.configure("not-holding", hold_group_on_dead=False)
    for queue in ("holding", "not-holding"):
        api.fill(queue, 2, group="account", max_attempts=1)
        api.settle(api.pull_one(queue), "fail", error="busy")

    api.configure("effects", per_tenant={"breaker": {"open_for": seconds(7)}})
    api.call(
        "UpdateTenant", queue="effects", tenant="acme", limits={"breaker": {"min_attempts": 9}}
    )
    api.enqueue("causes", "cause", tenant="acme")
    api.settle(api.pull_one("causes"), follow_ups=[{"queue": "effects", "key": "effect"}])
    eventually(lambda: api.list_tasks(queue="effects"))

    api.configure("large", max_payload=MAX_PAYLOAD)
    api.enqueue("large", "done")
    assert api.settle(api.pull_one("large"), result=LARGE) == "APPLIED"
    api.enqueue("large", "waiting", payload=LARGE)

    api.enqueue("output", "done")
    _emit(api, task := api.pull_one("output"), 0, b'"whole"', '"é😀"'.encode())
    api.settle(task)
    api.enqueue("output", "midway")
    _emit(api, task := api.pull_one("output"), 0, b"1")
    api.settle(task, "fail", error="busy", retry_delay=seconds(0))
    _emit(api, task := api.pull_one("output", lease=seconds(86_400)), 0, b"2", b"3")
    return {"output_tokens": [task.lease_token]}


def shown(api):
    return as_json(
        tasks=tasks_in(api, LISTED),
        queues=settings_of(api, QUEUES),
        chosen=[it for it in api.call("ListSettings").settings if it.queue.name in QUEUES],
        attempts=api.get("mortal", "doomed").history,
        output=[_output(api, key) for key in ("done", "midway")],
    )


def carry_on(cluster, notes):
    api = cluster.api
    api.reschedule("mortal", "doomed")
    api.settle(api.pull_one("mortal"), "fail", error="still no", permanent=True)
    notices = api.pull_exactly("notices", 2)
    assert sorted(json.loads(notice.payload)["error"] for notice in notices) == ["no", "still no"]
    assert {notice.tenant for notice in notices} == {"acme"}

    assert api.pull_one("not-holding").key == "k1"
    assert not api.pull("holding")
    api.cancel("holding", "k0", group="account")
    assert api.pull_one("holding").key == "k1"
    assert api.pull_one("effects").tenant == "acme"

    assert api.get("large", "done").result == LARGE
    task = api.pull_one("large")
    assert (task.payload, task.max_payload) == (LARGE, MAX_PAYLOAD)
    assert api.settle(task, result=LARGE) == "APPLIED"
    with fails_with("INVALID_ARGUMENT", "max_payload"):
        api.enqueue("large", payload=2 * LARGE)

    # Its worker repeats the last append, and goes on.
    task = Task(lease_token=notes["output_tokens"][0])
    _emit(api, task, 0, b"2", b"3")
    _emit(api, task, 2, b"4")
    assert api.settle(task) == "APPLIED"
    output = _output(api, "midway")
    items = [(item.number, item.attempt, item.value) for item in output.items]
    assert (items, output.ended) == ([(1, 1, b"1"), (2, 2, b"2"), (3, 2, b"3"), (4, 2, b"4")], True)
