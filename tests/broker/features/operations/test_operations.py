"""Bulk actions by filter, and deleting a queue."""

import pytest

from shardq.v1 import admin_service_pb2 as admin
from shardq.v1 import task_pb2 as pb
from tests.support.stubs import Drain, fails_with, seconds, settlement
from tests.support.waiting import eventually


def kill(api, queue, count, error=lambda task: "boom"):
    api.fill(queue, count)
    held = api.pull_exactly(queue, count)
    api.settle_all([settlement(task, "fail", error=error(task), permanent=True) for task in held])


def test_redrive_by_error_text_after_a_dry_run(api, queue):
    kill(api, queue, 1000, lambda task: "timeout\ndetail" if task.key[-1] == "0" else "bad card")
    summary = api.call("SummarizeErrors", filter={"queue": queue})
    assert [(group.error, group.count) for group in summary.groups] == [
        ("bad card", 900),
        ("timeout", 100),
    ]
    wanted = {"queue": queue, "error_text": "timeout"}
    trial = api.operate("RetryTasks", filter=wanted, dry_run=True)
    assert (trial.matched, trial.changed, api.stats(queue).dead) == (100, 0, 1000)
    real = api.operate("RetryTasks", filter=wanted)
    assert (real.matched, real.changed, api.stats(queue).dead) == (100, 100, 900)
    assert {task.attempt for task in api.pull_exactly(queue, 100)} == {1}


def test_tasks_that_die_again_are_not_redriven_again(api, queue):
    kill(api, queue, 2000)
    with Drain(api, queue, 500, lambda task: settlement(task, "fail", permanent=True)) as drain:
        assert api.operate("RetryTasks", filter={"queue": queue}).changed == 2000
        eventually(lambda: api.stats(queue).dead == 2000)
    assert len(drain.seen) == 2000


def test_retrying_pending_tasks_runs_them_now(api, queue):
    api.fill(queue, 10, delay=seconds(3600))
    api.operate("RetryTasks", filter={"queue": queue, "state": pb.TASK_STATE_PENDING})
    assert len(api.pull_exactly(queue, 10)) == 10


def test_replay_keeps_a_groups_order(api, queue):
    keys = [f"k{number * 7 % 20}" for number in range(20)]
    api.enqueue_all([pb.NewTask(queue=queue, key=key, group="g") for key in keys])
    with Drain(api, queue) as drain:
        eventually(lambda: api.stats(queue).done == 20)
        api.operate("RetryTasks", filter={"queue": queue, "state": pb.TASK_STATE_DONE}, rate=100)
        eventually(lambda: len(drain.seen) == 40)
    assert drain.keys_seen() == keys * 2


def test_cancel_reaches_a_whole_group(api, queue):
    api.fill(queue, 700, group="g")
    api.enqueue(queue, "other")
    operation = api.operate("CancelTasks", filter={"queue": queue, "group": "g"})
    stats = api.stats(queue)
    assert (operation.changed, stats.cancelled, stats.pending) == (700, 700, 1)


def test_erasure_by_key_spans_queues_and_states(api, queue):
    key = f"{queue}-user-1"
    for name in "abc":
        api.enqueue(f"{queue}.{name}", key)
    api.enqueue(f"{queue}.c", key + "0")
    api.settle(api.pull_one(f"{queue}.a"))
    leased = api.pull_one(f"{queue}.b")
    assert api.operate("DeleteTasks", filter={"key": key}).changed == 3
    assert [task.key for task in api.list_tasks(key_prefix=key)] == [key + "0"]
    assert api.settle(leased) == "STALE"


def test_an_empty_filter_must_say_all(api):
    for rpc in ("RetryTasks", "CancelTasks", "DeleteTasks"):
        with fails_with("INVALID_ARGUMENT", "all"):
            api.call(rpc)


def test_a_filter_with_an_unknown_condition_is_refused(api, queue):
    wanted = admin.TaskFilter(queue=queue)
    wanted.MergeFromString(b"\xf8\x07\x01")
    with fails_with("INVALID_ARGUMENT", "does not know"):
        api.call("DeleteTasks", filter=wanted)


def test_an_operation_can_be_repeated_listed_and_stopped(api, queue):
    api.fill(queue, 100)
    request = {"filter": {"queue": queue}, "rate": 0.01, "request_id": "r"}
    first, again = (api.call("DeleteTasks", **request).operation for _ in range(2))
    assert first.id == again.id == api.call("ListOperations", page_size=1).operations[0].id
    eventually(lambda: api.call("GetOperation", id=first.id).operation.changed == 1)
    stopped = api.call("StopOperation", id=first.id).operation
    assert (stopped.state, api.stats(queue).pending) == (admin.OPERATION_STATE_STOPPED, 99)
    with fails_with("NOT_FOUND"):
        api.call("GetOperation", id="nothing")


def test_a_deleted_queue_starts_afresh(api, queue):
    api.configure(queue, max_attempts=2)
    api.fill(queue, 300, delay=seconds(3600))
    api.finished(api.call("DeleteQueue", name=queue).operation)
    eventually(lambda: not api.call("ListQueues", prefix=queue).queues)
    with fails_with("NOT_FOUND"):
        api.stats(queue)
    assert api.enqueue(queue, "k1").outcome == 1
    found = api.call("GetQueue", name=queue)
    assert (found.stats.pending, found.queue.max_attempts) == (1, 25)
    assert [task.key for task in api.pull(queue, 100)] == ["k1"]


@pytest.mark.slow
def test_an_operation_outlives_restarts_and_moves(make_cluster, queue):
    cluster = make_cluster(shards=2)
    api = cluster.api
    api.fill(queue, 6000, delay=seconds(3600))
    operation = api.call("DeleteTasks", filter={"queue": queue}, rate=3000).operation
    eventually(lambda: api.stats(queue).pending < 5500)
    for broker in cluster.brokers.values():
        broker.restart()
    cluster.add_shard("c").start()
    cluster.wait_until_ready()
    assert api.finished(operation).state == admin.OPERATION_STATE_DONE
    assert (api.stats(queue).pending, api.list_tasks()) == (0, [])
