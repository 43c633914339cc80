"""Who holds a task, its progress, and its failed attempts."""

from shardq_cluster.format.times import SECOND, micros
from tests.support.stubs import seconds


def test_the_first_and_the_last_ten_failures_are_kept_and_never_delivered(shard):
    shard.enqueue()
    for attempt in range(1, 14):
        task = shard.take_one(worker=f"w{attempt}")
        assert not task.history and not task.worker
        shard.advance(2)
        shard.settle(task, "fail", error=f"{attempt}{'.' * 5000}end", retry_delay=seconds(0))
    history = shard.get().history
    assert [each.attempt for each in history] == [1, *range(4, 14)]
    last = history[-1]
    assert (last.worker, micros(last.end_time) - micros(last.start_time)) == ("w13", 2 * SECOND)
    assert last.error.startswith("13") and last.error.endswith("end") and len(last.error) < 2100
    shard.cancel()
    assert not shard.reschedule().history


def test_the_holder_and_its_progress_outlast_a_restart_and_end_with_the_lease(shard):
    shard.enqueue()
    task = shard.take_one(worker="w")
    shard.settle(task, "extend", progress=b"0.5")
    shard.settle(task, "extend")
    shard.restart()
    assert (shard.get().worker, shard.get().progress) == ("w", b"0.5")
    shard.advance(31)
    lapsed = shard.get()
    assert (lapsed.worker, lapsed.progress, lapsed.history[0].worker) == ("", b"", "w")
