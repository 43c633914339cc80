"""A batch that waits to fill."""

import time
from queue import SimpleQueue

import pytest

import shardq
from shardq._worker import job
from tests.support.waiting import eventually


def collecting(worker, queue, **options):
    batches = SimpleQueue()
    worker.handler(queue, **options)(lambda tasks: batches.put(sorted(it.key for it in tasks)))
    return lambda: batches.get(timeout=60)


def enqueue_and_see_leased(client, queue, key):
    client.enqueue(queue, key=key)
    eventually(lambda: client.get(queue, key).state != "pending")


def test_tasks_that_trickle_in_fill_one_batch(client, worker, start, queue, monkeypatch):
    # Each task then joins a batch whose first lease is no longer new.
    monkeypatch.setattr(job, "_FRESH_SECONDS", 0)
    next_batch = collecting(worker, queue, batch_size=3, batch_wait=600)
    start(worker)
    for key in "abcdef":
        enqueue_and_see_leased(client, queue, key)
    assert [next_batch(), next_batch()] == [list("abc"), list("def")]


def test_a_batch_runs_short_when_its_time_is_up(client, worker, start, queue):
    next_batch = collecting(worker, queue, batch_size=100, batch_wait=0.3)
    start(worker)
    for key in "ab":
        began = time.monotonic()
        client.enqueue(queue, key=key)
        assert next_batch() == [key] and time.monotonic() - began >= 0.3


def test_it_holds_no_more_than_it_can_start(client, worker, start, queue, gate):
    worker.handler(queue, batch_size=3, batch_wait=600)(lambda tasks: gate.wait() and None)
    start(worker)
    enqueue_and_see_leased(client, queue, "first")
    client.enqueue_many(shardq.NewTask(queue) for _ in range(8))
    eventually(lambda: client.get_queue(queue).stats.leased >= 3)
    assert client.get_queue(queue).stats.leased == 3
    gate.set()
    eventually(lambda: client.get_queue(queue).stats.done == 9)


def test_a_stop_hands_a_waiting_batch_back_at_no_cost(client, worker, start, queue):
    collecting(worker, queue, batch_size=3, batch_wait=600)
    run = start(worker)
    enqueue_and_see_leased(client, queue, "a")
    worker.stop()
    run.result(60)
    task = client.get(queue, "a")
    assert (task.state, task.attempt) == ("pending", 0)


@pytest.mark.slow
def test_waiting_tasks_keep_their_leases_and_a_cancelled_one_is_left_out(
    client, worker, start, queue
):
    next_batch = collecting(worker, queue, batch_size=3, batch_wait=600, lease=5)
    start(worker)
    for key in "ab":
        enqueue_and_see_leased(client, queue, key)
    client.cancel(queue, "b")
    first_end = client.get(queue, "a").message.lease_expire_time.ToSeconds()
    eventually(lambda: client.get(queue, "a").message.lease_expire_time.ToSeconds() > first_end + 5)
    client.enqueue(queue, key="c")
    assert next_batch() == ["a", "c"]
    assert client.wait(queue, "a", timeout=60).attempt == 1


@pytest.mark.parametrize(
    "options",
    [{"batch_wait": 1}, {"batch_size": 2, "batch_wait": -1}, {"batch_size": 2, "batch_wait": 1e9}],
)
def test_a_wait_that_makes_no_sense_is_refused(worker, queue, options):
    with pytest.raises(shardq.InvalidArgument, match="batch_wait"):
        worker.handler(queue, **options)
