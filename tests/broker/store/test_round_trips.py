"""What a task and a workflow's step ask of Postgres. Each statement is a round trip."""

import pytest
from psycopg import OperationalError

from shardq_broker.store.session import drop_connection
from tests.broker import requests
from tests.broker.harness import Harness, delivered


@pytest.fixture
def statements(shard, monkeypatch):
    """Counts those of a call. The first call of a kind may prepare them, so it is made twice."""
    sent, wait = [], shard.connection.wait
    monkeypatch.setattr(shard.connection, "wait", lambda *it: sent.append(1) or wait(*it))

    def count(call):
        call("first")
        sent.clear()
        call("second")
        return len(sent)

    return count


@pytest.mark.parametrize("mode", ["KEEP", "REPLACE"])
def test_a_new_key_takes_one(shard, statements, mode):
    shard.enqueue("earlier")
    assert statements(lambda key: shard.enqueue(key, mode=mode, request_id=key)) == 1


def test_a_new_task_is_leased_by_the_same_one(shard, statements):
    shard.want()

    def start(key):
        _, taken = shard.turn(requests.enqueue(requests.new_task(key)), requests.take())
        assert [task.key for task in delivered(taken)] == [key]

    start("earlier")
    assert statements(start) == 1


def test_a_workflows_step_takes_four(shard, statements):
    shard.want("steps")
    woken = [shard.start("parent")]

    def step(name):
        shard.settle(
            woken[-1], "spawn", steps=[{"name": name, "task": {"queue": "steps"}}], wait={}
        )
        shard.settle(shard.take_one(queue="steps"), result=b"7")
        woken.append(shard.take_one())
        assert woken[-1].flow.recent[-1].result == b"7"

    step("earlier")
    assert statements(step) == 4


@pytest.mark.parametrize("restarts", [False, True])
def test_a_stored_key_is_still_a_duplicate(shard, restarts):
    shard.enqueue("k")
    if restarts:
        shard.restart()
    assert shard.enqueue("k") == "DUPLICATE"


def test_a_broker_that_has_lost_its_session_does_not_say_that_a_key_is_free(postgres):
    shard = Harness(postgres.dsn)
    assert shard.get("absent") is None
    drop_connection(shard.connection)
    with pytest.raises(OperationalError):
        shard.get("absent")
    shard.connection = shard.run(shard.database.connect())
    shard.close()
