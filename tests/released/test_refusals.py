"""Relays of 0.2 know by these words that a refusal will pass. Without them, they give a call up."""

import re

import pytest

import shardq
from shardq.v1 import task_pb2
from shardq_cluster.link.outcomes import BEING_DELETED, FULL
from shardq_router.requests.batches import Batch
from shardq_router.requests.enqueue import refusal


@pytest.mark.parametrize(
    ("outcome", "words"), [(FULL, "is at its max_pending$"), (BEING_DELETED, "is being deleted")]
)
def test_a_queue_that_takes_no_task_for_now(outcome, words):
    batch = Batch([task_pb2.NewTask(queue="q", key="k")])
    assert re.search(words, str(refusal(None, batch, 0, outcome)))


def test_a_cancelled_task_that_is_still_leased(cluster, queue):
    with shardq.Client(cluster.target) as client:
        client.enqueue(queue, key="k")
        next(client.pull(queue))
        client.cancel(queue, "k")
        with pytest.raises(shardq.FailedPrecondition, match="but still leased"):
            client.reschedule(queue, "k")
