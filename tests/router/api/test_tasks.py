"""Calls that name one task, through either router. tests/broker has each rule in full."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq.v1.task_service_pb2 import AwaitRequest
from tests.support.stubs import TIMEOUT, fails_with, seconds


def awaiting(api, queue, key, timeout=TIMEOUT, **fields):
    return api.tasks.Await.future(AwaitRequest(queue=queue, key=key, **fields), timeout=timeout)


def test_a_task_is_moved_delivered_and_completed_through_different_routers(cluster, queue):
    one, other = cluster.through(0), cluster.through(1)
    one.enqueue(queue, "k", delay=seconds(3600))
    with one.subscribe(queue) as subscription:
        moved = other.reschedule(queue, "k", delay=seconds(0.05))
        [task] = subscription.take(1)
    assert (task.id, task.due_time) == (moved.id, moved.due_time)
    assert [other.settle(task, result=b"r"), one.settle(task)] == ["APPLIED", "APPLIED"]
    assert other.settle(task, "fail") == "STALE"
    done = one.get(queue, "k")
    assert (done.state, done.result) == (pb.TASK_STATE_DONE, b"r")
    times = [each.ToMicroseconds() for each in (done.create_time, done.due_time, done.finish_time)]
    assert times == sorted(times)


def test_ids_are_unique_across_shards(api, queue):
    api.fill(queue, 300)
    assert len({task.id for task in api.list_tasks(queue=queue)}) == 300


@pytest.mark.parametrize("call", ["get", "cancel", "reschedule", "signal", "await"])
def test_an_unknown_task_is_not_found_and_a_missing_key_is_invalid(api, queue, call):
    ask = getattr(api, call, lambda queue, key: awaiting(api, queue, key).result())
    api.enqueue(queue, "k", group="g")
    with fails_with("NOT_FOUND", queue, "'k'"):
        ask(queue, "k")
    with fails_with("INVALID_ARGUMENT", "key"):
        ask(queue, "")


def test_a_leased_task_cannot_be_moved_but_can_be_cancelled_and_then_revived(api, queue):
    api.enqueue(queue, "k", group="g")
    task = api.pull_one(queue)
    with fails_with("FAILED_PRECONDITION", "leased"):
        api.reschedule(queue, "k", group="g")
    assert api.cancel(queue, "k", group="g").state == pb.TASK_STATE_CANCELLED
    assert [api.settle(task, "extend"), api.settle(task)] == ["CANCELLED", "CANCELLED"]
    with fails_with("FAILED_PRECONDITION", "cancelled"):
        api.signal(queue, "k", group="g")
    assert api.reschedule(queue, "k", group="g").state == pb.TASK_STATE_PENDING
    assert api.pull_one(queue).attempt == 1


def test_a_signal_reaches_a_waiting_subscriber(api, queue):
    api.enqueue(queue, "k")
    with api.subscribe(queue) as subscription:
        api.settle(subscription.take(1)[0], "park")
        with fails_with("INVALID_ARGUMENT", "data", "1 MiB"):
            api.signal(queue, "k", data=b"x" * (2**20 + 1))
        api.signal(queue, "k", data=b"paid")
        [woken] = subscription.take(1)
    assert (woken.signal.data, woken.attempt) == (b"paid", 1)


def test_await_answers_however_and_whenever_the_task_ends(cluster, queue):
    one, other = cluster.through(0), cluster.through(1)
    keys = one.fill(queue, 3)
    early = [awaiting(other, queue, key) for key in keys]
    with fails_with("DEADLINE_EXCEEDED"):
        awaiting(other, queue, "k0", timeout=0.1).result()
    tasks = {task.key: task for task in one.pull_exactly(queue, 3)}
    one.settle(tasks["k0"], result=b"r")
    one.settle(tasks["k1"], "fail", permanent=True)
    one.cancel(queue, "k2")
    for waits in (early, [awaiting(other, queue, key) for key in keys]):
        assert [(wait.result().task.state, wait.result().task.result) for wait in waits] == [
            (pb.TASK_STATE_DONE, b"r"),
            (pb.TASK_STATE_DEAD, b""),
            (pb.TASK_STATE_CANCELLED, b""),
        ]


@pytest.mark.parametrize("batch", [1, 20])
def test_demoted_tasks_get_their_share_and_all_spare_room(api, queue, batch):
    api.configure(queue, demote_after_attempts=1, demoted_share=0.25)
    api.fill(queue, 40, "failing")
    for task in api.pull_exactly(queue, 40):
        api.settle(task, "fail", retry_delay=seconds(0))
    api.fill(queue, 80, "fresh")
    attempts = [task.attempt for _ in range(40 // batch) for task in api.pull_exactly(queue, batch)]
    assert 9 <= attempts.count(2) <= 14
    assert len(api.pull_exactly(queue, 80)) == 80
