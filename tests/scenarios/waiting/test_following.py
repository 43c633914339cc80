"""An explanation follows the task in front, and open steps, to where the work is stuck."""

import pytest

import shardq
from shardq.v1.task_service_pb2 import ExplainTaskRequest
from shardq_cluster.format.identity import key_in_slot
from shardq_cluster.link.shard_client import PATIENCE_SECONDS
from tests.router.console.scenes import failed_chain, spawn, task_step
from tests.scenarios.waiting.scene import HOUR, NAMES, explain, explained_as, reasons
from tests.support.stubs import Drain, fails_with, seconds, settlement
from tests.support.waiting import eventually


def test_it_goes_down_through_workflows_and_groups_to_the_stuck_step(api, queue):
    inner, busy, stuck = (f"{queue}.{name}" for name in ("inner", "busy", "stuck"))
    api.enqueue(stuck, "front", group="g")
    api.settle(api.pull_one(stuck), "fail", error="no funds", permanent=True, uncaught=True)
    api.enqueue(queue, "order")
    fine = [task_step(f"1.{number}:fine", busy, key=f"fine-{number}") for number in range(20)]
    spawn(api, queue, [*fine, task_step("2:pay", inner, key="payment")])
    api.pull_exactly(busy, 20)
    spawn(api, inner, [task_step("1:charge", stuck, group="g")], "step '1:charge'")
    found = explained_as(api, ["steps", "steps", "group", "finished"], queue, "order")
    assert [cause.step for cause in found.causes] == ["", "2:pay", "1:charge", ""]
    assert found.message == (
        "Workflow 'order' waits for 21 open steps. Step '2:pay' waits for step '1:charge'. "
        "Step '1:charge' waits behind 'front', which is first in its group 'g'. "
        "Task 'front' is dead (no funds). Revive it, or cancel it."
    )


def test_one_open_step_is_found_in_the_middle_of_a_long_record(api, queue):
    def values(prefix):
        return [{"name": f"{prefix}{number}", "value": b"\x18\x01"} for number in range(1100)]

    api.enqueue(queue, "order")
    step = task_step("stuck", f"{queue}.steps", delay=HOUR)
    spawn(api, queue, [*values("a"), step, *values("b")])
    assert explained_as(api, ["steps", "not_due"], queue, "order").causes[1].step == "stuck"


def test_a_signal_that_has_come_is_no_longer_the_cause(api, queue):
    api.enqueue(queue, "order")
    timer = {"name": "1:sleep", "timer": HOUR}
    spawn(api, queue, [timer], signals=["paid", "paid late"], until_events=3)
    assert "the signal 'paid' or 'paid late'" in explain(api, queue, "order").message
    api.signal(queue, "order", name="paid late", data=b"x" * 5000)
    assert "the signal 'paid'. Send it." in explain(api, queue, "order").message
    api.signal(queue, "order", name="paid")
    found = explain(api, queue, "order")
    assert reasons(found) == ["steps"] and found.causes[0].HasField("end_time")


def test_a_step_that_races_a_signal_is_followed_and_the_signal_not_urged(api, queue):
    api.enqueue(queue, "order")
    step = task_step("1:ship", f"{queue}.ship")
    spawn(api, queue, [step], "1:ship or signal 'stop'", signals=["stop"], until_events=1)
    found = explained_as(api, ["signal", "no_consumer"], queue, "order")
    assert "1:ship or signal 'stop'" in found.message and "Send it" not in found.message


def test_workflows_that_are_stuck_in_different_queues_are_different_causes(api, queue):
    for name in "charge", "ship":
        api.enqueue(queue, name)
        spawn(api, queue, [task_step(f"1:{name}", f"{queue}.{name}")])
    found = api.call("ExplainQueue", name=queue).explanations
    assert [each.causes[-1].step for each in found] == ["1:charge", "1:ship"]


def test_a_child_chain_is_followed_to_the_chain_that_has_its_resource(api, queue):
    steps = f"{queue}.steps"
    failed_chain(api, steps, "first", resource=queue)
    api.enqueue(queue, "parent")
    parent = api.pull_one(queue)
    child = {"resource": queue, "steps": [{"name": "boot", "queue": steps, "delay": HOUR}]}
    api.chain("Start", "second", parent_lease_token=parent.lease_token, **child)
    api.settle(parent, "park")
    found = explained_as(api, ["steps", "group", "finished"], queue, "parent")
    assert "Chain 'first' has failed (step boot died: no capacity)" in found.message
    api.chain("Abort", found.causes[2].key, resource=found.causes[2].group)
    assert (
        explained_as(api, ["steps", "steps", "not_due"], queue, "parent").causes[2].step == "boot"
    )


def test_workflows_that_wait_for_each_others_groups_are_named_as_such(api, queue):
    for group in "ab":
        api.enqueue(queue, "order", group=group)
    for task in api.pull_exactly(queue, 2):
        step = task_step("1:other", queue, group="b" if task.group == "a" else "a")
        api.settle(task, "spawn", steps=[step], wait={})
    found = explained_as(api, ["steps", "group", "steps", "group", None], queue, "order", "a")
    assert "wait for each other" in found.message


# The rate is so low that it binds also on a slow machine.
@pytest.mark.parametrize("limit", [{"rate_limit": 4}, {"max_leased": 2}], ids=str)
def test_a_limit_is_named_while_work_flows_through_it(api, queue, limit):
    api.configure(queue, **limit)
    api.fill(queue, 30)
    api.enqueue(queue, "last", priority=-9)
    with Drain(api, queue, handle=lambda task: settlement(task, "release")) as drain:
        eventually(lambda: len(drain.seen) > 3)
        eventually(lambda: all(reasons(explain(api, queue, "last")) == [*limit] for _ in range(10)))


def test_limits_that_leave_room_are_not_blamed_for_busy_workers(api, queue):
    api.configure(queue, rate_limit=1000, max_leased=2, breaker={})
    api.fill(queue, 30)
    api.enqueue(queue, "last", priority=-9)
    with api.subscribe(queue) as consumer:
        consumer.take(1)
        # A slow shard's grant comes too late, and counts until it is released.
        words = "1 consumer, busy with 1 task"
        eventually(lambda: words in explained_as(api, ["backlog"], queue, "last").message)


def test_a_queue_is_explained_by_one_task_for_each_cause(api, queue):
    def causes():
        found = api.call("ExplainQueue", name=queue).explanations
        return [(NAMES[it.reason], it.causes[0].key) for it in found]

    with fails_with("NOT_FOUND", "no queue"):
        causes()
    api.enqueue(queue, "later", delay=HOUR)
    assert causes() == []
    api.enqueue(queue, "parked")
    api.settle(api.pull_one(queue), "park")
    api.call("UpdateTenant", queue=queue, tenant="acme", limits={"paused": True})
    api.enqueue(queue, "oldest", tenant="acme")
    api.fill(queue, 300, tenant="acme")
    api.enqueue(queue, "head", group="g")
    with api.subscribe(queue, lease=seconds(600)) as consumer:
        consumer.take(1)
        api.enqueue(queue, "behind", group="g")
        api.enqueue(queue, "fresh", tenant="bolt")
        expected = [("signal", "parked"), ("tenant_paused", "oldest"), ("group", "behind")]
        eventually(lambda: causes() == [*expected, ("backlog", "fresh")])


@pytest.mark.slow
def test_it_says_which_shard_is_down(make_cluster, queue):
    cluster = make_cluster(shards=2)
    api = cluster.api
    keys = [key_in_slot("k", slot) for slot in range(40)]
    api.enqueue_all([{"queue": "probe", "key": key} for key in keys])
    cluster.brokers["b"].kill()
    eventually(lambda: not api.shard("b").serving)
    on_a = [task.key for task in api.list_tasks(queue="probe")]
    on_b = next(key for key in keys if key not in on_a)
    api.enqueue(queue, on_a[0])
    spawn(api, queue, [task_step("1:charge", queue, key=on_b)])
    for name, expected in (queue, ["steps", None]), ("probe", ["no_consumer"]):
        answer = api.tasks.ExplainTask(ExplainTaskRequest(queue=name, key=on_a[0]))
        assert (reasons(answer.explanation), answer.unreachable_shards) == (expected, ["b"])
        assert "shard b is out of reach" in answer.explanation.message
    assert api.call("ExplainQueue", name="probe").unreachable_shards == ["b"]
    with fails_with("UNAVAILABLE", "shard b is out of reach"):
        explain(api, "probe", on_b)
    # The router waits for the shard, so the time runs out in the middle of the second try.
    hasty = shardq.Client(cluster.target, timeout=PATIENCE_SECONDS * 1.5)
    with hasty, pytest.raises(shardq.Error, match="shard b is out of reach"):
        hasty.explain("probe", on_b)
