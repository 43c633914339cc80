"""A turn's largest row is written by a part of its own."""

import pytest

from tests.broker import requests
from tests.support.stubs import settlement

LARGE = 2 << 20


@pytest.mark.parametrize("sizes", [[LARGE], [1, LARGE, 2], [LARGE, 1, LARGE + 1]])
def test_each_row_of_a_turn_gets_its_own_body(shard, sizes):
    bodies = {f"k{at}": bytes([at]) * size for at, size in enumerate(sizes)}
    shard.enqueue_all([requests.new_task(key, payload=body) for key, body in bodies.items()])
    shard.restart()
    tasks = shard.take()
    shard.settle_all([settlement(task, result=task.payload + b"!") for task in tasks])
    shard.restart()
    stored = {key: (shard.get(key).payload, shard.get(key).result) for key in bodies}
    assert stored == {key: (body, body + b"!") for key, body in bodies.items()}


def test_a_large_row_keeps_the_half_of_its_body_that_did_not_change(shard):
    task = shard.start(payload=b"small", headers={"a": "b"})
    shard.settle(task, "reschedule", payload=bytes(LARGE))
    shard.restart()
    assert (shard.get().payload, shard.get().headers) == (bytes(LARGE), {"a": "b"})
