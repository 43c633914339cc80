"""The first format: tasks in every state, leases, groups, topics, schedules and chains."""

from shardq.v1.chain_service_pb2 import CHAIN_STATE_DONE
from shardq.v1.task_pb2 import NewTask, Task
from tests.released.common import DECADES, as_json, settings_of, tasks_in
from tests.support.stubs import seconds

NAME = "shown"
QUEUES = ["future", "ready", "leased", "finished", "parked", "grouped", "steps"]


def fill(cluster):
    api = cluster.api
    for queue in QUEUES:
        api.configure(queue, retention=DECADES, dead_retention=DECADES)
    api.configure("ready", max_leased=100, rate_limit=1000, topics=["orders.*"])
    api.fill("future", 6, delay=DECADES, payload=b"\0\xff", headers={"é": "😀"}, priority=3)
    api.enqueue("future", "large", delay=DECADES, payload=bytes(range(256)) * 40, max_attempts=2)
    api.fill("ready", 6, payload=b"now")
    api.publish("orders.paid", NewTask(key="published"))
    for key, action, fields in [
        ("done", "complete", {"result": b"42", "headers": {"a": "b"}}),
        ("dead", "fail", {"error": "refused", "permanent": True}),
        ("retrying", "fail", {"error": "busy", "retry_delay": DECADES}),
    ]:
        api.enqueue("finished", key)
        assert api.settle(api.pull_one("finished"), action, **fields) == "APPLIED"
    api.enqueue("finished", "cancelled")
    api.cancel("finished", "cancelled")
    api.enqueue("parked", "waiting")
    assert api.settle(api.pull_one("parked"), "park", timeout=DECADES) == "APPLIED"
    for key in ("first", "second", "third"):
        api.enqueue("grouped", key, group="account")
    steps = [{"name": name, "queue": "steps"} for name in ("reserve", "charge", "ship")]
    api.chain("Start", "order", resource="stock", steps=steps)
    api.settle(api.pull_one("steps"), result=b"reserved")
    api.call("PutSchedule", schedule={"name": "rare", "every": DECADES, "task": {"queue": "ready"}})
    api.fill("leased", 4)
    api.complete_all([api.pull_one("leased")])
    leased = api.pull_exactly("leased", 3, lease=seconds(86_400))
    return {"tokens": [task.lease_token for task in leased]}


def shown(api):
    schedules = api.call("ListSchedules").schedules
    for schedule in schedules:
        schedule.ClearField("next_fire_times")
    return as_json(
        tasks=tasks_in(api, set(QUEUES) - {"leased"}),
        queues=settings_of(api, QUEUES),
        schedules=schedules,
        chains=[api.chain("Get", "order", resource="stock")],
    )


def carry_on(cluster, notes):
    api = cluster.api
    assert [api.settle(Task(lease_token=token)) for token in notes["tokens"]] == ["APPLIED"] * 3
    assert api.stats("leased").done == 4
    api.complete_all(api.pull_exactly("ready", 7))
    api.signal("parked", "waiting", data=b"go")
    assert api.pull_one("parked").signal.data == b"go"
    for key in ("first", "second", "third"):
        task = api.pull_one("grouped")
        assert (task.key, api.settle(task)) == (key, "APPLIED")
    for step in ("charge", "ship"):
        task = api.pull_one("steps")
        assert (task.chain.step, task.chain.results["reserve"]) == (step, b"reserved")
        api.settle(task)
    assert api.chain("Await", "order", resource="stock").state == CHAIN_STATE_DONE
