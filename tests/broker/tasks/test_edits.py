"""Reschedule, Cancel, Signal and Await."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq_cluster.errors import ApiError
from shardq_cluster.format.times import SECOND, timestamp
from tests.broker import requests
from tests.broker.harness import START, state
from tests.support.stubs import seconds, settlement


def test_reschedule_moves_a_pending_task_either_way(shard):
    shard.want()
    shard.enqueue()
    moved = shard.reschedule(delay=seconds(3600))
    shard.advance(60)
    assert shard.take() == []
    shard.reschedule()
    assert shard.take_one().id == moved.id
    shard.advance(29)
    assert shard.take() == []


@pytest.mark.parametrize("of", [{}, {"group": "g"}, {"tenant": "acme"}], ids=str)
@pytest.mark.parametrize("when", [{}, {"due_time": timestamp(START - SECOND)}], ids=["now", "past"])
def test_a_due_task_that_is_made_due_keeps_its_place(shard, of, when):
    keys = shard.fill(3, **of)
    shard.advance(5)
    for key in keys[1], keys[0]:
        assert shard.reschedule(key, group=of.get("group", ""), **when).due_time == timestamp(START)
    for key in keys:
        shard.settle(task := shard.take(1)[0])
        assert task.key == key


def test_reschedule_keeps_a_pending_tasks_attempts(shard):
    shard.settle(shard.start(), "fail", retry_delay=seconds(3600))
    shard.reschedule()
    assert shard.take_one().attempt == 2


def test_reschedule_revives_with_fresh_attempts_and_no_past_expiry(shard):
    first = shard.start(expire_time=timestamp(START + SECOND), payload=b"p", headers={"h": "v"})
    shard.settle(first, "fail", error="broken", permanent=True)
    shard.advance(2)
    shard.reschedule()
    task = shard.take_one()
    assert (task.attempt, task.payload, dict(task.headers)) == (1, b"p", {"h": "v"})
    assert not (task.HasField("expire_time") or task.dead_reason or task.id == first.id)


def test_reschedule_revives_a_cancelled_task_and_keeps_a_future_expiry(shard):
    expiry = timestamp(START + 60 * SECOND)
    shard.enqueue(expire_time=expiry)
    shard.cancel()
    shard.reschedule()
    assert shard.take_one().expire_time == expiry


@pytest.mark.parametrize(
    ("action", "word"), [("extend", "leased"), ("park", "parked"), ("complete", "done")]
)
def test_reschedule_refuses_other_states(shard, action, word):
    shard.settle(shard.start(), action)
    with pytest.raises(ApiError, match=word):
        shard.reschedule()


def test_cancel_ends_pending_parked_and_dead_tasks_but_not_done_ones(shard):
    shard.settle(shard.start("parked"), "park", timeout=seconds(1))
    shard.settle(shard.start("dead"), "fail", permanent=True)
    shard.settle(shard.start("done"))
    shard.enqueue("pending")
    done = shard.get("done")
    assert shard.cancel("done") == done
    cancelled = [shard.cancel(key) for key in ("parked", "dead", "pending")]
    shard.advance(60)
    assert [shard.cancel(task.key) for task in cancelled] == cancelled
    assert ({state(task) for task in cancelled}, shard.take()) == ({"CANCELLED"}, [])


@pytest.mark.parametrize("action", ["complete", "fail", "reschedule", "release", "park", None])
def test_cancel_of_a_leased_task_drops_its_retries_and_successor(shard, action):
    task = shard.start()
    shard.enqueue(mode="REPLACE")
    assert state(shard.cancel()) == "CANCELLED"
    shard.restart()
    assert shard.settle(task, "extend", lease=seconds(3000)) == "CANCELLED"
    if action:
        assert shard.settle(task, action) == "CANCELLED"
    shard.advance(60)
    assert (shard.state(), shard.take(), shard.settle(task)) == ("CANCELLED", [], "STALE")


def test_a_cancelled_task_holds_its_identity_until_its_lease_ends(shard):
    shard.configure(retention=seconds(0))
    task = shard.start()
    shard.cancel()
    with pytest.raises(ApiError, match="still leased"):
        shard.reschedule()
    assert [shard.enqueue(), shard.enqueue(mode="ENSURE", payload=b"new")] == [
        "DUPLICATE",
        "CREATED",
    ]
    assert shard.take() == []
    shard.settle(task)
    assert shard.take_one().payload == b"new"


def test_a_signal_redelivers_a_parked_task_at_no_cost(shard):
    shard.configure(max_attempts=2)
    first = shard.start()
    shard.settle(first, "park")
    shard.restart()
    shard.advance(86_400)
    assert (shard.state(), shard.take(), shard.settle(first)) == ("PARKED", [], "STALE")
    shard.signal(data=b"paid", error="late")
    woken = shard.take_one()
    assert (woken.id, woken.attempt) == (first.id, 1)
    shard.settle(woken, "fail", retry_delay=seconds(0))
    assert shard.take_one().signal == pb.TaskSignal(data=b"paid", error="late")


def test_the_latest_early_signal_ends_one_park_at_once(shard):
    shard.enqueue()
    shard.signal(data=b"while pending")
    task = shard.take_one()
    assert not task.HasField("signal")
    shard.signal(data=b"while leased")
    shard.settle(task, "park")
    woken = shard.take_one()
    assert woken.signal.data == b"while leased"
    shard.settle(woken, "park")
    assert shard.state() == "PARKED"


def test_a_park_times_out(shard):
    shard.settle(shard.start(), "park", timeout=seconds(60))
    shard.restart()
    shard.advance(60, micros=-1)
    assert shard.take() == []
    shard.advance(micros=1)
    task = shard.take_one()
    assert (task.signal.timed_out, task.attempt) == (True, 1)


def test_a_finished_task_refuses_a_signal(shard):
    shard.settle(shard.start())
    with pytest.raises(ApiError, match="done"):
        shard.signal()


def test_await_sits_through_retries_and_answers_even_without_retention(shard):
    shard.configure(retention=seconds(0))
    task = shard.start(payload=b"p" * 5000)
    reply = shard.wait()
    shard.settle(task, "fail", retry_delay=seconds(0))
    assert reply() is None
    shard.settle(shard.take_one(), result=b"r" * 5000)
    assert (reply().task.payload, reply().task.result) == (b"p" * 5000, b"r" * 5000)


def test_await_answers_at_once_when_a_leased_task_is_cancelled(shard):
    shard.start()
    before = shard.wait()
    shard.cancel()
    assert state(before().task) == state(shard.wait()().task) == "CANCELLED"


def test_await_reports_the_run_that_ended_though_the_key_is_reused_in_that_turn(shard):
    task = shard.start(payload=b"first")
    reply = shard.wait()
    shard.turn(
        requests.settle(settlement(task, result=b"r")),
        requests.enqueue(requests.new_task(mode="ENSURE", payload=b"second")),
    )
    assert (reply().task.payload, reply().task.result) == (b"first", b"r")
