"""A step whose stored details cannot be read no longer knows its parent."""

import pytest

from shardq.v1.task_pb2 import DEAD_REASON_DAMAGED, TASK_STATE_DEAD, TASK_STATE_DONE
from shardq_broker.core.rows import ID_BYTES
from shardq_cluster.format.identity import identity_of
from shardq_cluster.v1.link_pb2 import Request

STEPS = "steps"


def spawn(shard, key):
    steps = [
        {"name": "whole", "task": {"queue": "whole"}},
        {"name": "damaged", "task": {"queue": STEPS, "key": key}},
    ]
    assert shard.settle(shard.take_one(), "spawn", steps=steps, wait={}) == "APPLIED"


def entries(shard):
    return {step.name: step for step in shard.get().flow.recent}


@pytest.mark.parametrize("key", ["", "keyed"])
def test_cancelling_and_reviving_its_workflow_runs_only_that_step_again(shard, start_jobs, key):
    shard.survives_faults = True
    jobs = start_jobs()
    shard.enqueue()
    spawn(shard, key)
    jobs.finish()
    shard.settle(shard.take_one(queue="whole"), result=b"kept")
    stored_key = entries(shard)["damaged"].key
    shard.sql("UPDATE tasks SET details = '\\xff' WHERE queue = $1", STEPS)
    jobs.restart()
    assert shard.take(queue=STEPS) + shard.take(queue=STEPS) == []
    # The turn that met the row ended the term in which the jobs ran.
    jobs.restart()
    jobs.finish()
    dead = shard.get(stored_key, queue=STEPS)
    assert dead.dead_reason == DEAD_REASON_DAMAGED and "workflow still waits" in dead.last_error
    assert (shard.state(), shard.get().flow.open) == ("PARKED", 1)

    shard.cancel()
    jobs.finish()
    ended = entries(shard)["damaged"]
    assert (ended.state, "set this aside" in ended.error) == (TASK_STATE_DEAD, True)
    subject = identity_of(STEPS, "", stored_key) + int(dead.id).to_bytes(ID_BYTES)
    shard.ask(Request(subjects=[subject], apply={"kind": "OPERATION_KIND_DELETE"}))
    assert shard.stored(STEPS) == 0
    shard.reschedule()
    spawn(shard, key)
    jobs.finish()
    assert shard.take(queue="whole") == []
    shard.settle(shard.take_one(queue=STEPS), result=b"again")
    jobs.finish()
    assert {it.name: (it.state, it.result) for it in shard.take_one().flow.recent} == {
        "whole": (TASK_STATE_DONE, b"kept"),
        "damaged": (TASK_STATE_DONE, b"again"),
    }
