"""Demotion and groups across shards. tests/broker has their rules."""

from shardq.v1.task_pb2 import NewTask
from tests.support.stubs import Drain, seconds, settlement
from tests.support.waiting import eventually


def demoted_backlog(api, queue, **settings):
    api.configure(queue, demote_after_attempts=1, **settings)
    api.fill(queue, 300, prefix="old")
    failures = [
        settlement(task, "fail", retry_delay=seconds(0)) for task in api.pull_exactly(queue, 300)
    ]
    api.settle_all(failures)
    api.fill(queue, 300, prefix="new")


def count_old(tasks):
    return sum(task.key.startswith("old") for task in tasks)


def test_demoted_tasks_get_their_share_and_all_spare_room(api, queue):
    demoted_backlog(api, queue, demoted_share=0.2)
    assert 9 <= count_old([api.pull_one(queue) for _ in range(50)]) <= 11
    assert 18 <= count_old(api.pull_exactly(queue, 100)) <= 22
    assert len(api.pull_exactly(queue, 450)) == 450


def test_with_no_share_demoted_tasks_wait_for_the_rest(api, queue):
    demoted_backlog(api, queue, demoted_share=0)
    assert count_old(api.pull_exactly(queue, 300)) == 0


def test_late_tasks_yield_to_fresh_ones(api, queue):
    api.configure(queue, demote_after_lateness=seconds(1), demoted_share=0)
    api.fill(queue, 500, prefix="old")
    eventually(lambda: api.stats(queue).oldest_due_age.ToMilliseconds() > 1200)

    def fresh_goes_first():
        key = api.enqueue(queue).key
        return api.pull_one(queue).key == key

    eventually(fresh_goes_first)
    assert api.stats(queue).pending > 400


def test_groups_run_in_order_and_a_long_one_takes_turns(api, queue):
    api.fill(queue, 5000, group="long")
    api.enqueue_all(
        [NewTask(queue=queue, group=f"g{n % 10}", key=f"k{n // 10}") for n in range(50)]
    )
    with Drain(api, queue, window=1) as drain:
        eventually(lambda: sum(task.group != "long" for _, task in drain.seen) == 50)
    order = {}
    for _, task in drain.seen:
        order.setdefault(task.group, []).append(task.key)
    assert all(keys == [f"k{n}" for n in range(len(keys))] for keys in order.values())
    assert len([task for _, task in drain.seen[:56] if task.group == "long"]) <= 7
