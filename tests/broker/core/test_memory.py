"""Memory is a bounded cache of what is committed."""

import psycopg
import pytest

from shardq.limits import MAX_PAYLOAD_BYTES
from shardq_broker.store.session import drop_connection
from tests.broker import requests
from tests.broker.harness import delivered
from tests.broker.requests import new_task
from tests.support.stubs import seconds, settlement


def test_tasks_that_are_far_off_cost_no_memory(shard):
    shard.want()
    shard.fill(3000, delay=seconds(3600))
    assert shard.memory.budget.used == 0
    shard.restart()
    assert (shard.take(), shard.memory.budget.used) == ([], 0)


def test_a_backlog_stays_within_the_budget_and_in_order(shard):
    shard.reset(window_bytes=20_000)
    shard.want()
    keys = shard.fill(1500)
    taken = []
    while len(taken) < len(keys):
        assert shard.memory.budget.used <= 20_000
        taken += shard.take_keys(100)
    assert taken == keys


def test_a_queue_that_nobody_wants_holds_nothing(shard):
    shard.want()
    keys = shard.fill(10)
    shard.ask(requests.unwant())
    assert shard.memory.budget.used == 0
    assert shard.take_keys() == keys


def test_a_take_reads_past_leases_that_a_restart_reopened(shard):
    keys = shard.fill(1000)
    shard.take(990)
    shard.restart()
    assert shard.take_keys(1) + shard.take_keys() == keys[990:]


def test_a_take_is_cut_by_bytes(shard):
    shard.want()
    shard.fill(10, payload=b"x" * 10_000)
    grants = [
        shard.ask(requests.take(10, max_bytes=size, at_least_one=least))
        for size, least in [(35_000, False), (100, False), (100, True)]
    ]
    assert [len(delivered(grant)) for grant in grants] == [3, 0, 1]


def test_a_turn_with_too_many_large_bodies_leaves_the_rest_for_the_next(shard):
    large = b"x" * MAX_PAYLOAD_BYTES
    keys = shard.fill(36, payload=large, headers={"h": "v"})
    tasks = shard.take()
    assert {lease.row.payload for lease in shard.memory.leases.by_identity.values()} == {None}
    assert shard.settle_all([settlement(task, "release") for task in tasks]) == ["APPLIED"] * 36
    assert [(task.key, task.payload == large) for task in shard.take()] == [(k, True) for k in keys]


def test_the_journal_stays_short_and_a_restart_reads_the_same_from_it(shard):
    long_names = {"prefix": "k" * 400, "queue": "q" * 100}
    shard.settle(shard.start("done"))
    held = shard.start("held")
    shard.fill(500, **long_names)
    tasks = shard.take(queue=long_names["queue"])
    for _ in range(20):
        shard.settle_all([settlement(task, "extend") for task in tasks])
    [(entries, first)] = shard.sql("SELECT count(*), min(number) FROM journal")
    assert entries < 12 < first
    before = shard.stats(), shard.stats(long_names["queue"])
    shard.restart()
    assert (shard.stats(), shard.stats(long_names["queue"])) == before
    assert set(shard.settle_all([settlement(task) for task in [held, *tasks]])) == {"APPLIED"}


def test_ids_are_not_reused_after_every_row_has_gone(shard):
    shard.configure(retention=seconds(0))
    first = shard.start()
    shard.settle(first)
    shard.restart()
    assert shard.start().id != first.id


def test_a_turn_that_fails_acknowledges_nothing(shard):
    held = shard.start("held")
    drop_connection(shard.connection)
    with pytest.raises(psycopg.OperationalError):
        shard.turn(requests.settle(settlement(held)))
    [reply] = shard.next_frame().replies
    assert (reply.in_doubt, reply.outcomes) == (True, b"")
    shard.run(shard.connection.close())
    shard.connection = shard.run(shard.database.connect())
    shard.restart()
    assert shard.state("held") == "LEASED"


def test_a_task_can_come_and_go_within_one_turn(shard):
    shard.configure(retention=seconds(0))
    shard.want()
    *_, taken = shard.turn(
        requests.enqueue(new_task("gone"), new_task("back", payload=b"old")),
        requests.cancel("gone"),
        requests.cancel("back"),
        requests.enqueue(new_task("back", payload=b"new")),
        requests.take(5),
    )
    assert [(task.key, task.payload) for task in delivered(taken)] == [("back", b"new")]
    assert shard.stored() == 1
