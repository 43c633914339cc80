"""Appending items, and reading them."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq_broker.features.output import tails
from shardq_cluster.errors import NotFound
from tests.broker import requests
from tests.broker.features.output.calls import (
    append,
    appending,
    going_on,
    page_in,
    read,
    reading,
    rows_of_output,
    tags,
    values,
)
from tests.support.stubs import seconds

MEBIBYTE = "x" * ((1 << 20) - 2)


@pytest.fixture(params=["in memory", "after restarts"])
def pause(request, shard):
    """Between two calls."""
    return shard.restart if request.param == "after restarts" else lambda: None


def test_items_come_in_order_from_any_number(shard, pause):
    task = shard.start()
    append(shard, task, "a", "b")
    pause()
    append(shard, task, "c", offset=2)
    pause()
    assert [values(read(shard, after=n)) for n in range(5)] == [
        ["a", "b", "c"],
        ["b", "c"],
        ["c"],
        [],
        [],
    ]
    assert not read(shard).ended
    shard.settle(task)
    page = read(shard)
    assert (page.ended, page.state, page.last_number) == (True, pb.TASK_STATE_DONE, 3)


def test_a_repeat_stores_only_what_is_new_and_a_gap_is_refused(shard, pause):
    task = shard.start()
    for offset, items, outcome in [
        (1, "b", "OUT_OF_ORDER"),
        (0, "ab", "APPLIED"),
        (0, "ab", "APPLIED"),
        (1, "bc", "APPLIED"),
        (0, "a", "APPLIED"),
        (4, "e", "OUT_OF_ORDER"),
    ]:
        assert append(shard, task, *items, offset=offset) == outcome
        pause()
    assert values(read(shard)) == ["a", "b", "c"]


def test_a_repeat_in_the_same_turn_stores_nothing(shard):
    task = shard.start()
    shard.turn(appending(task, "a"), appending(task, "a"), appending(task, "b", offset=1))
    assert values(read(shard)) == ["a", "b"]


def test_each_delivery_can_be_told_from_the_last_and_fences_it(shard, pause):
    first = shard.start()
    append(shard, first, "a")
    shard.settle(first, "fail", retry_delay=seconds(0))
    pause()
    second = shard.take_one()
    assert append(shard, first, "late", offset=1) == "STALE"
    append(shard, second, "b")
    shard.settle(second, "release")
    pause()
    append(shard, third := shard.take_one(), "c")
    shard.cancel()
    assert append(shard, third, "d", offset=1) == "CANCELLED"
    page = read(shard)
    assert (values(page), tags(page)) == (["a", "b", "c"], [(1, 1, 1), (2, 2, 2), (3, 2, 3)])
    assert (page.ended, page.state) == (True, pb.TASK_STATE_CANCELLED)


def test_a_runs_attempts_share_16_mib_and_the_next_run_has_its_own(shard):
    task = shard.start()
    assert append(shard, task, *[MEBIBYTE] * 15) == "APPLIED"
    shard.settle(task, "fail", retry_delay=seconds(0))
    shard.restart()
    task = shard.take_one()
    assert append(shard, task, MEBIBYTE, 1) == "FULL"
    assert append(shard, task, MEBIBYTE) == "APPLIED"
    assert append(shard, task, 1, offset=1) == "FULL"
    assert len(read(shard).items) == 1
    shard.settle(task, "reschedule")
    assert append(shard, shard.take_one(), 1) == "APPLIED"


def test_a_long_output_comes_in_pages_and_ends_with_the_last(shard):
    task = shard.start()
    append(shard, task, *range(5000))
    shard.settle(task)
    pages = [read(shard)]
    while not pages[-1].ended:
        pages.append(read(shard, **going_on(pages[-1])))
    assert len(pages) == 3
    assert [value for page in pages for value in values(page)] == list(range(5000))


def test_a_waiting_reader_gets_the_commits_items_and_hears_of_the_end(shard):
    shard.enqueue()
    waiting = reading(**going_on(read(shard, follows=True), waits=True))
    assert shard.turn(waiting) == [None]
    append(shard, task := shard.take_one(), "a")
    page = page_in(shard.replies.pop(waiting.id))
    assert values(page) == ["a"]
    waiting = reading(**going_on(page, waits=True))
    assert shard.turn(waiting) == [None]
    shard.settle(task)
    assert waiting.id in shard.replies
    assert read(shard, **going_on(page, waits=True)).ended


@pytest.mark.parametrize("followed", [False, True])
def test_a_read_in_the_turn_of_the_last_append_does_not_end_without_it(shard, followed):
    task = shard.start()
    read(shard, follows=followed)
    done = requests.settle(pb.Settlement(lease_token=task.lease_token, complete={}))
    page = page_in(shard.turn(appending(task, "a"), done, reading())[-1])
    assert (values(page), page.ended) == ((["a"], True) if followed else ([], False))
    assert values(read(shard)) == ["a"]


def test_a_reader_that_is_behind_what_memory_holds_misses_nothing(shard):
    task = shard.start()
    start = going_on(read(shard, follows=True), waits=True)
    for number in range(20):
        append(shard, task, number, offset=number)
    for after in 0, 10, 19:
        assert values(read(shard, **start | {"after": after})) == list(range(after, 20))


def test_memory_holds_only_so_many_tails(shard, monkeypatch):
    monkeypatch.setattr(tails, "_MOST_TAILS", 2)
    keys = shard.fill(5)
    tasks = shard.take()
    for offset in range(2):
        shard.turn(*[appending(task, offset, offset=offset) for task in tasks])
        assert len(shard.memory.states.of(tails.Tails)) == 2
    assert [values(read(shard, key)) for key in keys] == [[0, 1]] * 5


def test_a_look_at_a_task_without_output_stores_nothing(shard):
    shard.enqueue()
    assert not read(shard).output_id
    shard.cancel()
    assert read(shard, follows=True).ended
    assert not rows_of_output(shard)
    with pytest.raises(NotFound):
        read(shard, "unknown", follows=True)
