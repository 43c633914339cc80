"""Tasks that fail often, or are very late, yield to the others."""

import pytest

from tests.support.stubs import seconds


@pytest.mark.parametrize(
    ("limit", "failures", "first"), [(3, 2, "failing"), (3, 3, "fresh"), (0, 5, "failing")]
)
def test_demotion_by_attempts(shard, limit, failures, first):
    shard.configure(demote_after_attempts=limit)
    shard.enqueue("failing", priority=9)
    for _ in range(failures):
        shard.settle(shard.take_one(), "fail", retry_delay=seconds(0))
    shard.enqueue("fresh", priority=-9)
    shard.restart()
    order = shard.take_keys()
    assert (order[0], len(order)) == (first, 2)


def test_a_revived_task_is_no_longer_demoted(shard):
    shard.configure(demote_after_attempts=1, max_attempts=1)
    shard.settle(shard.start("revived"), "fail")
    shard.reschedule("revived")
    shard.enqueue("fresh")
    assert shard.take_keys() == ["revived", "fresh"]


@pytest.mark.parametrize("restart", [False, True])
def test_demotion_by_lateness_delivers_each_task_once(shard, restart):
    shard.configure(demote_after_lateness=seconds(60))
    shard.want()
    late = shard.fill(300, "late")
    shard.advance(30)
    fresh = shard.fill(300, "fresh")
    if restart:
        shard.restart()
    shard.advance(30, micros=-1)
    assert shard.take_keys(1, lease=3600) == late[:1]
    shard.advance(micros=1)
    assert shard.take_keys(100, lease=3600) == fresh[:100]
    shard.advance(30)
    assert shard.take_keys() == late[1:] + fresh[100:]
