"""A task's steps, through three shards, with plain stubs."""

import pytest

from shardq.v1.task_pb2 import TASK_STATE_CANCELLED, TASK_STATE_DEAD, TASK_STATE_DONE
from shardq.v1.task_service_pb2 import ListStepsRequest
from shardq_cluster.format.records import FLOW_STEPS
from shardq_cluster.link.outcomes import TOO_MANY_STEPS
from tests.broker import requests
from tests.support.postgres import query
from tests.support.stubs import fails_with, seconds, settlement
from tests.support.waiting import eventually


class Flow:
    """A parent, whose steps are in a queue of their own."""

    def __init__(self, api, queue, **fields):
        self.api, self.queue, self.steps = api, queue, f"{queue}.steps"
        api.enqueue(queue, "parent", **fields)
        self.wake()

    def wake(self):
        self.task = self.api.pull_one(self.queue)
        return self.task.flow

    def spawn(self, *names, keyed=False, wait=None, more=()):
        tasks = [
            {
                "name": name,
                "task": {
                    "queue": self.steps,
                    "key": name if keyed else "",
                    "payload": name.encode(),
                },
            }
            for name in names
        ]
        return self.api.settle(self.task, "spawn", steps=[*tasks, *more], wait=wait)

    def take(self, count):
        return {task.payload.decode(): task for task in self.api.pull_exactly(self.steps, count)}

    def record(self, **fields):
        request = ListStepsRequest(queue=self.queue, key="parent", include_results=True, **fields)
        return self.api.tasks.ListSteps(request, timeout=30)


@pytest.mark.parametrize("keyed", [False, True])
def test_a_fan_out_wakes_its_parent_once_with_every_ending(api, queue, keyed):
    flow = Flow(api, queue, tenant="t", headers={"traceparent": "p"})
    api.configure(flow.steps, retention=seconds(0))
    assert flow.spawn("done", "dead", keyed=keyed) == "APPLIED"
    assert flow.spawn("done", "cancelled", "deleted", keyed=keyed, wait={}) == "APPLIED"
    steps = flow.take(4)
    assert {(it.tenant, it.headers["traceparent"], it.parent.key) for it in steps.values()} == {
        ("t", "p", "parent")
    }
    api.settle(steps["done"], result=b"7")
    api.settle(steps["dead"], "fail", error="no", permanent=True)
    api.cancel(flow.steps, steps["cancelled"].key)
    api.settle(steps["cancelled"])
    eventually(lambda: flow.record().flow.open == 1)
    assert api.pull(queue) == []
    api.operate("DeleteTasks", filter={"queue": flow.steps, "key": steps["deleted"].key})
    woken = flow.wake()
    assert (woken.events, woken.open, woken.steps, woken.recent_after) == (4, 0, 4, 0)
    assert list(woken.recent) == list(flow.record().steps)
    assert {it.name: (it.state, it.result) for it in woken.recent} == {
        "done": (TASK_STATE_DONE, b"7"),
        "dead": (TASK_STATE_DEAD, b""),
        "cancelled": (TASK_STATE_CANCELLED, b""),
        "deleted": (TASK_STATE_CANCELLED, b""),
    }


def test_timers_values_and_signals_are_recorded_in_order(api, queue):
    flow = Flow(api, queue)
    for data in (b"1", b"2"):
        api.signal(queue, "parent", name="go", data=data)
    more = [
        {"name": "nap", "timer": seconds(0.05)},
        {"name": "once", "value": b"v"},
        {"name": "long", "timer": seconds(999)},
    ]
    flow.spawn(more=more, wait={"until_events": 3})
    assert flow.wake().open == 1
    first = flow.record(page_size=2)
    steps = [*first.steps, *flow.record(page_token=first.next_page_token).steps]
    assert [(it.name, it.result, it.event) for it in steps] == [
        ("go", b"1", 1),
        ("go", b"2", 2),
        ("once", b"v", 0),
        ("long", b"", 0),
        ("nap", b"", 3),
    ]
    flow.spawn(wait={"until_events": 4, "description": "approval"})
    assert api.get(queue, "parent").flow.waiting_for == "approval"
    api.signal(queue, "parent", name="approval")
    assert flow.wake().events == 4


@pytest.mark.parametrize("keyed", [False, True])
def test_cancelling_reaches_open_steps_at_any_depth(api, queue, keyed):
    flow = Flow(api, queue)
    flow.spawn("middle", keyed=keyed, wait={})
    leaves = [
        {"name": f"{n}", "task": {"queue": flow.steps, "key": f"{n}" * keyed}} for n in range(12)
    ]
    api.settle(flow.take(1)["middle"], "spawn", steps=leaves, wait={})
    api.cancel(queue, "parent")
    eventually(lambda: api.stats(flow.steps).cancelled == 13)


def test_a_revival_reruns_only_failures_that_were_not_acted_on(api, queue):
    flow = Flow(api, queue)
    for name in ("compensated", "last"):
        flow.spawn(name, wait={})
        api.settle(flow.take(1)[name], "fail", permanent=True)
        flow.wake()
    api.settle(flow.task, "fail", permanent=True)
    api.reschedule(queue, "parent")
    revived = flow.wake()
    assert (revived.rerun_after, revived.rerun_until) == (1, 2)
    flow.spawn("compensated", "last", wait={})
    api.settle(flow.take(1)["last"], result=b"ok")
    assert [(it.name, it.result) for it in flow.wake().recent] == [
        ("compensated", b""),
        ("last", b"ok"),
    ]


def test_the_record_goes_with_its_task_and_what_was_left_open_runs_on(
    cluster, postgres, api, queue
):
    api.configure(queue, retention=seconds(0))
    flow = Flow(api, queue)
    flow.spawn(*map(str, range(600)))
    flow_id = flow.record().flow.id

    def entries():
        count = "SELECT count(*) FROM shardq_{}_{}.tasks WHERE queue = '{}' AND tenant = '{}'"
        return sum(
            query(postgres, count.format(cluster.name, it, FLOW_STEPS, flow_id))[0][0]
            for it in "abc"
        )

    assert entries() == 600
    api.settle(flow.task)
    eventually(lambda: not entries())
    assert api.stats(flow.steps).pending == 600


def test_a_step_whose_key_is_taken_fails_and_leaves_that_task_alone(api, queue):
    flow = Flow(api, queue)
    api.enqueue(flow.steps, "taken", payload=b"other")
    flow.spawn("taken", keyed=True, wait={})
    assert "already has a task" in flow.wake().recent[0].error
    assert api.get(flow.steps, "taken").payload == b"other"


def test_an_invalid_spawn_creates_nothing_and_keeps_the_lease(api, queue):
    flow = Flow(api, queue)
    assert (
        flow.spawn("good", more=[{"name": "bad", "task": {"queue": "no spaces"}}], wait={})
        == "REJECTED"
    )
    assert not flow.record().steps
    assert api.settle(flow.task) == "APPLIED"


def test_a_fingerprint_is_bounded_and_outlasts_its_steps_end(api, queue):
    flow, step = Flow(api, queue), {"name": "s", "timer": seconds(0)}
    assert flow.spawn(more=[{**step, "fingerprint": b"x" * 33}], wait={}) == "REJECTED"
    assert flow.spawn(more=[{**step, "fingerprint": b"x" * 32}], wait={}) == "APPLIED"
    assert [it.fingerprint for it in (*flow.wake().recent, *flow.record().steps)] == [b"x" * 32] * 2


def test_a_spawn_past_the_limit_creates_nothing(shard, monkeypatch):
    monkeypatch.setattr("shardq_broker.features.workflows.spawn.MAX_FLOW_STEPS", 2)
    steps = [{"name": name, "task": {"queue": "steps"}} for name in "abc"]
    reply = shard.ask(requests.settle(settlement(shard.start(), "spawn", steps=steps, wait={})))
    assert (reply.outcomes[0], shard.stored("steps"), shard.state()) == (
        TOO_MANY_STEPS,
        0,
        "LEASED",
    )


def test_a_chain_that_has_ended_can_be_erased_with_its_tasks(api, queue):
    api.chain("Start", queue, steps=[{"queue": queue}])
    with fails_with("FAILED_PRECONDITION", "abort it first"):
        api.chain("Delete", queue)
    api.settle(api.pull_one(queue))
    api.chain("Delete", queue)
    assert not api.list_tasks(queue=queue)
    with fails_with("NOT_FOUND"):
        api.chain("Get", queue)
