"""Tasks of one group run one at a time, by due time and then arrival."""

import pytest

from shardq_cluster.format.times import SECOND, timestamp
from tests.broker import requests
from tests.broker.harness import START, delivered
from tests.support.stubs import seconds, settlement


def run_all(shard):
    order = []
    while tasks := shard.take():
        [task] = tasks
        order.append(task.key)
        shard.settle(task)
    return order


def test_a_group_runs_by_due_time_then_arrival_whatever_the_priority(shard):
    for key, delay, priority in [("c", 2, 9), ("d", 2, 0), ("a", 0, -9), ("b", 1, 0)]:
        shard.enqueue(key, group="g", delay=seconds(delay), priority=priority)
    shard.advance(2)
    assert run_all(shard) == list("abcd")


def test_groups_and_queues_do_not_wait_for_each_other(shard):
    for queue, group in [("q", "g"), ("q", "g2"), ("r", "g")]:
        shard.fill(3, queue=queue, group=group)
    assert [task.group for task in shard.take() + shard.take(queue="r")] == ["g", "g2", "g"]


def test_a_future_task_does_not_block_its_group(shard):
    shard.enqueue("future", group="g", delay=seconds(3600))
    shard.enqueue("now", group="g")
    assert run_all(shard) == ["now"]


@pytest.mark.parametrize(
    "pause",
    [
        {"action": "fail", "retry_delay": seconds(60)},
        {"action": "release", "delay": seconds(60)},
        {"action": "park", "timeout": seconds(60)},
    ],
    ids=lambda pause: pause["action"],
)
def test_a_started_task_holds_its_group(shard, pause):
    shard.fill(2, group="g")
    shard.settle(shard.take_one(), **pause)
    shard.restart()
    assert shard.take() == []
    shard.advance(60)
    assert run_all(shard) == ["k0", "k1"]


@pytest.mark.parametrize(
    "ending",
    [{}, {"action": "fail", "permanent": True}, {"action": "reschedule"}],
    ids=["done", "dead", "rescheduled"],
)
def test_the_next_task_is_ready_in_the_turn_that_frees_the_group(shard, ending):
    shard.fill(2, group="g")
    first = shard.take_one()
    _, taken = shard.turn(requests.settle(settlement(first, **ending)), requests.take(5))
    assert [task.key for task in delivered(taken)] == ["k1"]


def test_a_cancelled_task_holds_its_group_until_its_lease_ends(shard):
    shard.fill(2, group="g")
    first = shard.take_one()
    shard.cancel("k0", group="g")
    assert shard.take() == []
    shard.settle(first)
    assert shard.take_keys() == ["k1"]


def test_the_head_is_found_past_many_tasks_that_left_in_one_turn(shard):
    keys = shard.fill(20, group="g")
    shard.turn(*[requests.cancel(key, group="g") for key in keys[:15]])
    shard.reschedule("k15", group="g", delay=seconds(60))
    assert run_all(shard) == keys[16:]


def test_a_task_expires_while_it_waits_for_its_group(shard):
    shard.configure(hold_group_on_dead=True)
    first = shard.start("first", group="g")
    shard.enqueue("expiring", group="g", expire_time=timestamp(START + SECOND))
    shard.enqueue("last", group="g")
    shard.advance(1)
    assert (shard.state("expiring", group="g"), shard.take()) == ("DEAD", [])
    shard.settle(first)
    assert shard.take_keys() == ["last"]


@pytest.mark.parametrize(("remedy", "order"), [("reschedule", ["k0", "k1"]), ("cancel", ["k1"])])
def test_a_dead_task_can_hold_its_group_until_someone_acts(shard, remedy, order):
    shard.configure(hold_group_on_dead=True)
    shard.fill(2, group="g")
    shard.settle(shard.take_one(), "fail", permanent=True)
    shard.advance(86_400)
    assert shard.take() == []
    getattr(shard, remedy)("k0", group="g")
    assert run_all(shard) == order


def test_a_group_with_a_backlog_takes_turns_with_the_others(shard):
    shard.fill(5, group="long")
    shard.advance(1)
    shard.enqueue(group="short")
    shard.advance(1)
    shard.settle(shard.take_one())
    assert [task.group for task in shard.take()] == ["short", "long"]
