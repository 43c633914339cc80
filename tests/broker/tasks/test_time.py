"""Due times, order, expiry and retention."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq_cluster.format.times import LAST_INSTANT, SECOND, duration, timestamp
from tests.broker.harness import START
from tests.broker.requests import new_task
from tests.support.stubs import seconds, settlement

YEAR = 365 * 86_400


def at(offset):
    return timestamp(START + offset * SECOND)


def test_a_task_is_delivered_at_its_microsecond_and_not_before(shard):
    for delay in [1, 5 * SECOND + 1, 2**31 * 1000, 2**32 * 1000, 300 * YEAR * SECOND]:
        due = shard.now + delay
        shard.enqueue(str(delay), delay=duration(delay))
        assert shard.get(str(delay)).due_time.ToMicroseconds() == due
        assert shard.advance(micros=delay - 1) <= 2
        assert shard.take() == []
        shard.advance(micros=1)
        [task] = shard.take()
        assert (task.key, task.attempt) == (str(delay), 1)
        shard.settle(task)


def test_nanoseconds_round_up_and_the_past_means_now(shard):
    shard.enqueue("fine", due_time={"seconds": START // SECOND + 1, "nanos": 1})
    shard.enqueue("past", due_time={"seconds": -60_000_000_000})
    shard.enqueue("negative", delay=seconds(-5))
    shard.enqueue("last", due_time={"seconds": LAST_INSTANT // SECOND, "nanos": 999_999_999})
    dues = [
        shard.get(key).due_time.ToMicroseconds() for key in ("fine", "past", "negative", "last")
    ]
    assert dues == [START + SECOND + 1, START, START, LAST_INSTANT]


def test_the_last_nanosecond_stays_within_the_year_9999_as_an_expiry(shard):
    shard.enqueue(expire_time={"seconds": LAST_INSTANT // SECOND, "nanos": 999_999_999})
    assert shard.get().expire_time.ToJsonString() == "9999-12-31T23:59:59.999999Z"


def test_a_clock_that_steps_back_delivers_nothing_early(shard):
    shard.enqueue(delay=seconds(5))
    shard.want()
    shard.advance(6)
    shard.advance(-2)
    assert shard.take() == []
    shard.advance(1)
    assert shard.take_keys() == ["k"]


def test_priority_goes_first_then_due_time_then_arrival(shard):
    tasks = {"d": (0, 2), "e": (0, 2), "f": (-9, 0), "b": (3, 3), "c": (0, 1), "a": (9, 4)}
    for key, (priority, delay) in tasks.items():
        shard.enqueue(key, priority=priority, delay=seconds(delay))
    shard.enqueue("future", priority=9, delay=seconds(6))
    shard.advance(5)
    assert shard.take_keys() == list("abcdef")


def test_a_paused_queue_accepts_tasks_and_delivers_none(shard):
    held = shard.start("held")
    shard.configure(paused=True)
    assert shard.enqueue() == "CREATED"
    shard.restart()
    assert shard.take() == []
    assert shard.settle(held) == "APPLIED"
    shard.configure(paused=False)
    assert shard.take_keys() == ["k"]


def test_an_expired_task_dies_without_a_consumer_and_is_kept(shard):
    shard.enqueue(expire_time=at(10), payload=b"kept")
    shard.restart()
    shard.advance(10, micros=-1)
    assert shard.stats().dead == 0
    shard.advance(micros=1)
    assert shard.stats().dead == 1
    shard.advance(10 * YEAR)
    task = shard.get()
    assert (task.dead_reason, task.payload, task.attempt) == (pb.DEAD_REASON_EXPIRED, b"kept", 0)
    assert (task.finish_time, shard.take()) == (at(10), [])


def test_no_attempt_starts_after_expiry_however_many_expire_at_once(shard):
    shard.want()
    shard.fill(4500, expire_time=at(1))
    shard.enqueue("born expired", expire_time={"seconds": -5})
    shard.enqueue("alive")
    shard.now += SECOND
    assert shard.take_keys() == ["alive"]
    shard.advance()
    assert shard.stats().dead == 4501


@pytest.mark.parametrize(
    ("action", "state"),
    [("complete", "DONE"), ("fail", "DEAD"), ("release", "DEAD"), ("park", "DEAD")],
)
def test_an_attempt_that_began_in_time_may_outlast_the_expiry(shard, action, state):
    task = shard.start(expire_time=at(1))
    shard.advance(2)
    assert shard.settle(task, action) == "APPLIED"
    shard.advance()
    assert shard.state() == state


def test_retention_ends_reading_and_deduplication_together(shard):
    shard.settle(shard.start("done"), result=b"r")
    shard.enqueue("cancelled")
    shard.cancel("cancelled")
    shard.advance(3600, micros=-1)
    assert (shard.get("done").result, shard.state("cancelled")) == (b"r", "CANCELLED")
    assert (shard.enqueue("done"), shard.enqueue("cancelled")) == ("DUPLICATE", "DUPLICATE")
    shard.advance(micros=1)
    assert (shard.get("done"), shard.get("cancelled")) == (None, None)
    assert shard.enqueue("done") == "CREATED"
    shard.advance(1)
    assert shard.stored() == 1


def test_retention_zero_forgets_at_once(shard):
    shard.configure(retention=seconds(0))
    task = shard.start()
    assert [shard.settle(task), shard.settle(task)] == ["APPLIED", "STALE"]
    assert (shard.stored(), shard.enqueue()) == (0, "CREATED")
    assert shard.cancel().state == pb.TASK_STATE_CANCELLED
    assert shard.stored() == 0


def test_a_change_of_retention_reaches_tasks_that_have_finished(shard):
    shard.fill(4500)
    shard.settle_all([settlement(task) for task in shard.take(4500)])
    shard.configure(retention=seconds(7200))
    shard.advance(3601)
    assert shard.stored() == 4500
    shard.configure(retention=seconds(60))
    shard.advance(1)
    assert (shard.stored(), shard.stats().done) == (0, 0)


def test_dead_tasks_leave_only_by_dead_retention(shard):
    shard.configure(retention=seconds(1))
    shard.settle(shard.start(), "fail", permanent=True)
    shard.advance(YEAR)
    assert shard.state() == "DEAD"
    shard.configure(dead_retention=seconds(YEAR + 5))
    shard.advance(4)
    assert shard.state() == "DEAD"
    shard.advance(1)
    assert (shard.get(), shard.stored()) == (None, 0)


def test_the_sweep_reaches_every_queue(shard):
    queues = [f"q{number}" for number in range(40)]
    shard.enqueue_all([new_task(queue=queue) for queue in queues])
    for queue in queues:
        shard.cancel(queue=queue)
    shard.advance(3600)
    assert shard.sql("SELECT count(*) FROM tasks") == [(0,)]
