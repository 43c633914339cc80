"""What Enqueue does with an identity that exists."""

import pytest

from shardq_cluster.format.times import SECOND
from tests.broker.harness import START
from tests.broker.requests import new_task
from tests.support.stubs import seconds

MODES = ["KEEP", "ENSURE", "COALESCE", "REPLACE"]
ENDINGS = {
    "DONE": {"action": "complete"},
    "DEAD": {"action": "fail", "permanent": True},
    "PARKED": {"action": "park"},
}


def bring_to(shard, state, key):
    """Each key has a queue of its own, so that taking one leaves the others alone."""
    shard.enqueue(key, queue=key, payload=b"old")
    if state == "CANCELLED":
        shard.cancel(key, queue=key)
    elif state != "PENDING":
        task = shard.take_one(queue=key)
        if state in ENDINGS:
            shard.settle(task, **ENDINGS[state])
    assert shard.state(key, queue=key) == state


@pytest.mark.parametrize(
    ("state", "outcomes"),
    [
        ("PENDING", "DUPLICATE DUPLICATE REPLACED REPLACED"),
        ("LEASED", "DUPLICATE DUPLICATE REPLACED REPLACED"),
        ("PARKED", "DUPLICATE DUPLICATE REPLACED REPLACED"),
        ("DONE", "DUPLICATE CREATED CREATED CREATED"),
        ("CANCELLED", "DUPLICATE CREATED CREATED CREATED"),
        ("DEAD", "DUPLICATE CREATED CREATED CREATED"),
    ],
)
def test_the_conflict_table(shard, state, outcomes):
    for mode, outcome in zip(MODES, outcomes.split(), strict=True):
        bring_to(shard, state, mode)
        before = shard.get(mode, queue=mode)
        assert shard.enqueue(mode, queue=mode, mode=mode, payload=b"new") == outcome
        after = shard.get(mode, queue=mode)
        if outcome == "DUPLICATE":
            assert after == before
        elif state in ("LEASED", "PARKED"):
            before.has_successor = True
            assert after == before
        else:
            assert (after.payload, after.attempt) == (b"new", 0)
            assert (after.id == before.id) == ((state, mode) == ("PENDING", "COALESCE"))


def test_an_identity_is_queue_group_and_key(shard):
    names = [("q", "", "ab"), ("q", "a", "b"), ("q", "ab", "ab"), ("qa", "", "b"), ("r", "", "ab")]
    tasks = [new_task(key, queue, group=group) for queue, group, key in names]
    assert shard.enqueue_all(tasks + tasks) == ["CREATED"] * 5 + ["DUPLICATE"] * 5


def test_a_key_repeated_in_a_batch_behaves_as_if_sent_in_turn(shard):
    modes = ["KEEP", "KEEP", "REPLACE", "COALESCE", "ENSURE"]
    outcomes = shard.enqueue_all([new_task(mode=mode, payload=mode.encode()) for mode in modes])
    assert outcomes == ["CREATED", "DUPLICATE", "REPLACED", "REPLACED", "DUPLICATE"]
    assert [task.payload for task in shard.take()] == [b"COALESCE"]


@pytest.mark.parametrize(("mode", "dues"), [("COALESCE", [60, 10]), ("REPLACE", [90, 10])])
def test_coalesce_keeps_the_earlier_due_time_and_replace_the_latest(shard, mode, dues):
    shard.enqueue(delay=seconds(60))
    for delay, due in zip([90, 10], dues, strict=True):
        shard.enqueue(mode=mode, delay=seconds(delay))
        assert shard.get().due_time.ToMicroseconds() == START + due * SECOND


def test_coalesce_keeps_a_backoff_and_replace_ends_it(shard):
    shard.settle(shard.start(), "fail", retry_delay=seconds(60))
    shard.enqueue(mode="COALESCE", payload=b"new", headers={"h": "new"})
    assert shard.take() == []
    task = shard.get()
    assert (task.payload, dict(task.headers), task.attempt) == (b"new", {"h": "new"}, 1)
    shard.enqueue(mode="REPLACE")
    assert shard.take_one().attempt == 1


@pytest.mark.parametrize(
    "ending",
    [
        {"action": "complete"},
        {"action": "fail", "retry_delay": seconds(3600)},
        {"action": "fail", "permanent": True},
        {"action": "reschedule", "delay": seconds(3600), "payload": b"again"},
        {"action": "release", "delay": seconds(3600)},
        None,
    ],
    ids=["complete", "fail", "die", "reschedule", "release", "lapse"],
)
def test_one_successor_starts_when_the_run_ends_however_it_ends(shard, ending):
    first = shard.start(payload=b"first")
    shard.enqueue(mode="REPLACE", payload=b"second")
    shard.enqueue(mode="COALESCE", payload=b"third", priority=2)
    shard.restart()
    assert shard.take() == []
    if ending:
        assert shard.settle(first, **ending) == "APPLIED"
    else:
        shard.advance(30)
    [successor] = shard.take()
    assert (successor.payload, successor.priority, successor.attempt) == (b"third", 2, 1)
    assert successor.id != first.id
    shard.settle(successor)
    shard.advance(3599)
    assert (shard.take(), shard.state()) == ([], "DONE")


def test_a_successor_is_never_early(shard):
    first = shard.start()
    shard.enqueue(mode="COALESCE", delay=seconds(10))
    shard.enqueue(mode="COALESCE", delay=seconds(20))
    shard.settle(first)
    shard.advance(10, micros=-1)
    assert shard.take() == []
    shard.advance(micros=1)
    assert shard.take_keys() == ["k"]


def test_a_successor_waits_through_a_park(shard):
    first = shard.start(payload=b"first")
    shard.enqueue(mode="REPLACE", payload=b"second")
    shard.settle(first, "park")
    assert shard.take() == []
    shard.signal()
    woken = shard.take_one()
    assert (woken.id, woken.payload, woken.has_successor) == (first.id, b"first", True)
    shard.settle(woken)
    assert shard.take_one().payload == b"second"


@pytest.mark.parametrize("mode", ["COALESCE", "REPLACE"])
def test_the_latest_payload_runs_last_when_a_woken_task_has_a_successor(shard, mode):
    shard.settle(shard.start(payload=b"first"), "park")
    shard.enqueue(mode=mode, payload=b"second")
    shard.signal()
    shard.enqueue(mode=mode, payload=b"third")
    payloads = []
    while tasks := shard.take():
        payloads.append(tasks[0].payload)
        shard.settle(tasks[0])
    assert payloads == [b"first", b"third"]
