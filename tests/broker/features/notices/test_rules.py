"""One notice for each death, whatever its cause."""

import json

import pytest

from shardq.v1.admin_service_pb2 import Queue
from shardq_broker.features.forwarding.job import Forwarder
from shardq_cluster.format.records import PARCELS
from shardq_cluster.format.times import SECOND, timestamp
from shardq_cluster.v1.link_pb2 import Request
from shardq_cluster.v1.records_pb2 import QueueSettings
from tests.broker import requests
from tests.broker.jobs import Alone
from tests.support.stubs import seconds, settlement

ALERTS = "alerts"


@pytest.fixture
def shard(shard):
    shard.configure(on_dead=ALERTS)
    return shard


def notices(shard):
    return [json.loads(task.payload) for task in shard.take(queue=ALERTS)]


def kill(shard, key="k", **fields):
    shard.settle(task := shard.start(key, **fields), "fail", error="no", permanent=True)
    return task


def damage(shard, queue):
    shard.survives_faults = True
    shard.sql("UPDATE tasks SET details = '\\xff' WHERE queue = $1", queue)
    shard.restart()


def test_a_notice_names_the_task_and_is_stored_with_its_death(shard):
    task = shard.start("größe", group="g", tenant="acme")
    shard.turn(requests.settle(settlement(task, "fail", error='a "b"\n', permanent=True)))
    shard.restart()
    [notice] = shard.take(queue=ALERTS)
    assert notice.tenant == "acme"
    assert json.loads(notice.payload) == {
        "queue": "q",
        "key": "größe",
        "group": "g",
        "tenant": "acme",
        "id": task.id,
        "reason": "permanent_failure",
        "error": 'a "b"\n',
    }


def test_only_the_last_attempt_makes_one_and_a_repeated_settlement_none(shard):
    shard.settle(shard.start(max_attempts=2), "fail", retry_delay=seconds(0))
    assert notices(shard) == []
    last = shard.take_one()
    for _ in range(2):
        shard.settle(last, "fail")
    assert [each["reason"] for each in notices(shard)] == ["attempts_exhausted"]


def test_a_lapse_and_an_expiry_make_one_each(shard):
    shard.start("lapses", max_attempts=1)
    shard.enqueue("expires", expire_time=timestamp(shard.now + 5 * SECOND))
    shard.advance(60)
    assert {each["key"]: (each["reason"], each["error"][:16]) for each in notices(shard)} == {
        "lapses": ("attempts_exhausted", "the lease lapsed"),
        "expires": ("expired", ""),
    }


def test_an_expiry_waits_for_the_settings_that_a_returning_shard_has_missed(shard):
    shard.enqueue(queue="other", expire_time=timestamp(shard.now + SECOND))
    shard.memory.settings_unverified_until = shard.now + 3 * SECOND
    shard.advance(2)
    shard.configure("other", on_dead=ALERTS)
    shard.advance(2)
    assert [each["queue"] for each in notices(shard)] == ["other"]


def test_so_does_a_failure_and_no_completion(shard):
    failing, fine = (shard.start(key, queue="other") for key in ("failing", "fine"))
    shard.memory.settings_unverified_until = shard.now + SECOND
    assert shard.settle(fine, "extend") == shard.settle(fine, result=b"1") == "APPLIED"
    failure = settlement(failing, "fail", permanent=True)
    assert shard.ask(requests.settle(failure)).again
    shard.configure("other", on_dead=ALERTS)
    shard.advance(1)
    assert shard.settle_all([failure]) == ["APPLIED"]
    assert [each["key"] for each in notices(shard)] == ["failing"]


def test_damage_makes_one_unless_the_task_was_dead_already(shard):
    kill(shard, "dead")
    shard.enqueue("live")
    damage(shard, "q")
    for key in ("dead", "live"):
        shard.get(key)
        shard.advance()
    assert "set this aside" in shard.get("dead").last_error
    assert [(each["key"], each["reason"]) for each in notices(shard)] == [
        ("dead", "permanent_failure"),
        ("live", "damaged"),
    ]


def test_other_endings_make_none(shard):
    shard.settle(shard.start("done"))
    shard.enqueue("cancelled")
    shard.cancel("cancelled")
    shard.configure(on_dead="")
    kill(shard)
    assert notices(shard) == []


def test_a_revived_task_that_dies_again_makes_another(shard):
    first = kill(shard)
    shard.reschedule()
    shard.settle(second := shard.take_one(), "fail", permanent=True)
    assert [each["id"] for each in notices(shard)] == [first.id, second.id]


def test_a_death_that_leaves_no_dead_task_makes_one(shard):
    task = shard.start("succeeded")
    shard.enqueue("succeeded", mode="REPLACE", delay=seconds(60))
    shard.settle(task, "fail", permanent=True)
    shard.configure(dead_retention=seconds(0))
    kill(shard, "forgotten")
    assert shard.stats().dead == 0
    assert [each["key"] for each in notices(shard)] == ["succeeded", "forgotten"]


def test_the_death_of_a_notice_makes_none_however_it_comes(shard):
    shard.configure(ALERTS, on_dead="q")
    kill(shard)
    shard.settle(notice := shard.take_one(queue=ALERTS), "fail", permanent=True)
    shard.reschedule(notice.key, queue=ALERTS)
    damage(shard, ALERTS)
    shard.get(notice.key, queue=ALERTS)
    shard.advance()
    assert (shard.stats(ALERTS).dead, shard.stored()) == (1, 1)


def test_a_task_under_a_notices_key_in_another_queue_is_no_notice(shard):
    kill(shard)
    kill(shard, key := shard.take_one(queue=ALERTS).key)
    assert [each["key"] for each in notices(shard)] == [key]


def test_a_full_and_paused_queue_takes_every_notice_of_a_mass_death(shard):
    shard.configure(ALERTS, max_pending=1, paused=True)
    keys = shard.fill(2100, expire_time=timestamp(shard.now + SECOND))
    shard.advance(2)
    assert shard.stats(ALERTS).pending == shard.stored(ALERTS) == len(keys)


def test_a_notice_outlasts_the_deletion_of_its_queue(shard):
    def install(**state):
        settings = QueueSettings(queue=Queue(name=ALERTS), **state)
        shard.ask(Request(install_settings={"settings": [settings]}))

    peers = Alone(shard)
    install(version=1, deleting="an operation")
    kill(shard)
    peers.run_once(Forwarder(shard.leader, peers))
    assert (shard.stored(ALERTS), shard.stored(PARCELS)) == (0, 1)
    install(version=2, deleted=True)
    shard.advance(1)
    peers.run_once(Forwarder(shard.leader, peers))
    assert [each["key"] for each in notices(shard)] == ["k"]
