"""Following a task that comes through the outbox."""

import pytest

import shardq


def test_a_handles_stream_waits_for_the_relay(start_relay, client, connection, queue):
    worker = shardq.Worker(client)

    @worker.task(queue)
    def talk() -> None:
        worker.stop()
        shardq.current_task().emit("a")

    handle = talk.options(within=connection).enqueue()
    with pytest.raises(shardq.DeadlineExceeded, match="has its transaction committed"):
        next(handle.stream(timeout=0.1))
    start_relay(client)
    worker.run()
    assert [item.value for item in handle.stream(timeout=30)] == ["a"]
