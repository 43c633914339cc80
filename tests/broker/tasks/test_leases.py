"""Settlements, retries, lapses and grace."""

from random import Random

import pytest

from shardq.v1 import task_pb2 as pb
from shardq_broker.core.policy import DEFAULT_POLICY
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.outcomes import ENDED, OPEN
from shardq_cluster.v1.link_pb2 import Request
from tests.support.stubs import seconds, settlement

ACTIONS = ["complete", "fail", "reschedule", "release", "extend", "park"]


def lease_left(shard, key="k"):
    return (shard.get(key).lease_expire_time.ToMicroseconds() - shard.now) / SECOND


def test_complete_is_final_and_may_be_repeated(shard):
    task = shard.start()
    assert shard.settle(task, result=b"\0\xff", headers={"status": "201"}) == "APPLIED"
    shard.restart()
    assert shard.settle(task, result=b"other") == "APPLIED"
    assert {shard.settle(task, action) for action in ACTIONS[1:]} == {"STALE"}
    shard.advance(3000)
    done = shard.get()
    assert (done.result, dict(done.result_headers)) == (b"\0\xff", {"status": "201"})
    assert (done.state, done.attempt, shard.take()) == (pb.TASK_STATE_DONE, 1, [])


@pytest.mark.parametrize(
    ("own", "marks"),
    [({}, [False, True]), ({"max_attempts": 1}, [True]), ({"max_attempts": 0}, [False] * 3)],
)
def test_a_delivery_says_whether_a_failure_would_kill_its_task(shard, own, marks):
    shard.configure(max_attempts=2)
    shard.enqueue(**own)
    for mark in marks:
        [task] = shard.take()
        shard.settle(task, "fail", retry_delay=seconds(0))
        assert task.last_attempt == mark == (shard.state() == "DEAD")


def test_a_repeated_complete_leaves_the_next_run_alone(shard):
    first = shard.start()
    shard.settle(first)
    shard.start(mode="ENSURE")
    assert (shard.settle(first), shard.state()) == ("APPLIED", "LEASED")


def test_a_token_repeated_in_a_batch_applies_in_order(shard):
    task = shard.start()
    actions = ["extend", "fail", "fail", "complete"]
    outcomes = shard.settle_all([settlement(task, action) for action in actions])
    assert (outcomes, shard.get().attempt) == (["APPLIED", "APPLIED", "STALE", "STALE"], 1)


def test_backoff_doubles_with_jitter_up_to_its_cap_then_the_task_dies(shard):
    shard.configure(max_attempts=6, min_backoff=seconds(4), max_backoff=seconds(20))
    first = task = shard.start()
    for attempt, ceiling in enumerate([4, 8, 16, 20, 20], 1):
        assert (task.attempt, task.id) == (attempt, first.id)
        shard.settle(task, "fail", error=f"failure {attempt}")
        wait = shard.get().due_time.ToMicroseconds() - shard.now
        assert ceiling / 2 <= wait / SECOND < ceiling
        shard.advance(micros=wait - 1)
        assert shard.take() == []
        shard.advance(micros=1)
        task = shard.take_one()
        assert task.last_error == f"failure {attempt}"
    shard.settle(task, "fail")
    assert shard.get().dead_reason == pb.DEAD_REASON_ATTEMPTS_EXHAUSTED


@pytest.mark.parametrize("attempt", [64, 310, 10_000, 2**31 - 2])
def test_a_late_attempts_backoff_is_in_the_future_and_within_its_cap(attempt):
    assert 1800 <= DEFAULT_POLICY.backoff(attempt, Random(attempt)) / SECOND <= 3600


@pytest.mark.parametrize(("of_queue", "of_task", "lives"), [(2, 3, 3), (0, 1, 1), (1, 0, 30)])
def test_a_tasks_max_attempts_overrides_its_queues(shard, of_queue, of_task, lives):
    shard.configure(max_attempts=of_queue)
    shard.enqueue(max_attempts=of_task)
    for _ in range(lives):
        shard.settle(shard.take_one(), "fail", retry_delay=seconds(0))
    assert shard.state() == ("DEAD" if of_task else "PENDING")


def test_a_permanent_failure_is_dead_at_once(shard):
    shard.settle(shard.start(), "fail", error="no such card", permanent=True)
    task = shard.get()
    assert (task.dead_reason, task.last_error) == (pb.DEAD_REASON_PERMANENT_FAILURE, "no such card")


def test_release_counts_no_attempt_and_keeps_the_tasks_place(shard):
    shard.configure(max_attempts=1)
    first = shard.start()
    shard.advance(1)
    shard.enqueue("later")
    shard.settle(first, "release")
    again = shard.take_one()
    assert (again.key, again.attempt) == ("k", 1)
    assert again.lease_token != first.lease_token
    shard.settle(again, "release", delay=seconds(5))
    assert shard.take_keys() == ["later"]
    shard.advance(5)
    assert shard.take_one().attempt == 1


def test_reschedule_starts_a_new_run(shard):
    shard.settle(shard.start(payload=b"one"), "fail", error="once", retry_delay=seconds(0))
    first = shard.take_one()
    shard.settle(first, "reschedule", delay=seconds(60))
    assert shard.take() == []
    shard.advance(60)
    second = shard.take_one()
    assert (second.attempt, second.payload, second.last_error) == (1, b"one", "")
    assert second.id != first.id
    shard.settle(second, "reschedule", payload=b"")
    assert shard.take_one().payload == b""


def test_a_lapsed_lease_is_a_failed_attempt(shard):
    shard.configure(max_attempts=2)
    shard.start()
    shard.advance(30, micros=-1)
    assert shard.stats().leased == 1
    shard.advance(micros=1)
    assert (shard.stats().leased, shard.take()) == (0, [])
    shard.advance(1)
    second = shard.take_one()
    assert (second.attempt, second.lease_lapsed) == (2, True)
    shard.advance(30)
    assert shard.state() == "DEAD"


def test_the_consumers_lease_overrides_the_queues_and_extend_renews_it(shard):
    shard.configure(lease=seconds(45))
    shard.start("by queue")
    shard.enqueue()
    task = shard.take_one(lease=20)
    assert (lease_left(shard, "by queue"), lease_left(shard)) == (45, 20)
    shard.advance(19)
    shard.settle(task, "extend", lease=seconds(500))
    shard.restart()
    assert lease_left(shard) == 500
    shard.settle(task, "extend")
    assert lease_left(shard) == 20


@pytest.mark.parametrize("recreated", [False, True])
def test_an_ended_lease_is_stale_and_leaves_the_next_holder_untouched(shard, recreated):
    stale = shard.start()
    if recreated:
        shard.cancel()
        shard.enqueue(mode="ENSURE")
    shard.advance(31)
    holder = shard.take_one()
    before = shard.get()
    assert {shard.settle(stale, action) for action in ACTIONS} == {"STALE"}
    assert shard.get() == before
    assert shard.settle(holder) == "APPLIED"
    assert shard.settle(stale) == "STALE"


def test_a_restart_keeps_leases_and_gives_them_ten_seconds(shard):
    reported = shard.start("reported")
    shard.start("abandoned")
    shard.now += 3600 * SECOND
    shard.restart()
    shard.advance(10, micros=-1)
    assert shard.take() == []
    assert shard.settle(reported) == "APPLIED"
    shard.advance(1, micros=1)
    assert shard.take_keys() == ["abandoned"]


def test_a_leader_that_was_frozen_gives_leases_ten_seconds(shard):
    shard.start()
    shard.now += 60 * SECOND
    shard.clock.elapsed += 60
    assert lease_left(shard) == 10


def test_nothing_lapses_while_no_router_is_linked(shard):
    task = shard.start()
    shard.leader.reachable = False
    shard.advance(3600)
    assert shard.settle(task) == "APPLIED"


def test_a_router_hears_when_a_watched_lease_ends(shard):
    shard.fill(3)
    settled, lapsing, cut = (bytes.fromhex(task.lease_token) for task in shard.take(watch=True))
    shard.settle(pb.Task(lease_token=settled.hex()))
    assert shard.ended_tokens == [settled]
    shard.restart()
    watched = shard.ask(Request(subjects=[settled, lapsing, cut], watch={}))
    assert list(watched.outcomes) == [ENDED, OPEN, OPEN]
    shard.ask(Request(subjects=[cut], cut={}))
    shard.advance(5)
    assert shard.ended_tokens == [settled, cut]
    shard.advance(25)
    assert shard.ended_tokens == [settled, cut, lapsing]
