"""A call: an enqueue and a wait in one turn."""

from shardq_cluster.v1.link_pb2 import Request
from tests.broker import requests
from tests.support.stubs import seconds


def call(**fields):
    task = requests.new_task(**fields)
    return Request(subjects=requests.enqueue(task).subjects, call=task)


def test_every_caller_gets_a_result_that_is_never_retained(shard):
    shard.configure(retention=seconds(0))
    first, repeat = call(payload=b"first"), call(payload=b"repeat")
    assert shard.turn(first, repeat) == [None, None]
    shard.settle(shard.take_one(), result=b"answer")
    for asked in first, repeat:
        task = shard.replies[asked.id].task
        assert (task.payload, task.result) == (b"first", b"answer")
    assert shard.stored() == 0


def test_a_call_that_is_sent_away_is_not_told_that_nothing_was_done(shard):
    asked = call()
    shard.turn(asked)
    shard.leader.watchers.redirect_waiters(everyone=True)
    shard.turn()
    reply = shard.replies[asked.id]
    assert (reply.in_doubt, reply.again) == (True, False)
