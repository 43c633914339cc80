"""Following output with the client, a handle and the command line."""

import asyncio
import json

import pytest

import shardq


@pytest.fixture
def emit(client, queue):
    """Stores items for the leased task `k`."""
    client.enqueue(queue, key="k")
    [task] = next(client.pull(queue))

    def emit(*values):
        for value in values:
            task.emit(value)
        client.extend([task])
        return task

    return emit


def test_a_reader_follows_and_resumes(client, queue, emit):
    emit("a", "b")
    reader = client.stream_output(queue, "k", after=1)
    assert next(reader) == shardq.OutputItem(2, 1, 1, b'"b"')
    client.settle([emit("c")])
    assert [item.value for item in reader] == ["c"]


def test_a_reader_loses_nothing_to_a_retention_of_0(client, queue, emit):
    client.update_queue(queue, retention=0)
    emit(0)
    reader = client.stream_output(queue, "k")
    next(reader)
    client.settle([emit(*range(1, 3000))])
    with pytest.raises(shardq.NotFound):
        client.get(queue, "k")
    assert [item.value for item in reader] == list(range(1, 3000))
    with pytest.raises(shardq.NotFound):
        next(client.stream_output(queue, "k"))


def test_the_timeout_bounds_the_wait_for_an_item(client, queue, emit):
    with pytest.raises(shardq.DeadlineExceeded, match="emitted nothing"):
        next(client.stream_output(queue, "k", timeout=0.05))


def test_async_readers_get_each_item_while_the_handler_runs(cluster, worker, start, queue, gate):
    @worker.task(queue)
    def talk() -> None:
        shardq.current_task().emit("a")
        gate.wait()
        shardq.current_task().emit("b")

    async def follow(handle):
        async with shardq.AsyncClient(cluster.target) as client:
            readers = handle.stream_async(), client.stream_output(queue, handle.key)
            firsts = [(await anext(reader)).value for reader in readers]
            gate.set()
            return firsts + [item.value for reader in readers async for item in reader]

    start(worker)
    assert asyncio.run(follow(talk.enqueue())) == ["a", "a", "b", "b"]


def test_the_command_prints_json_that_cannot_steer_a_terminal(client, cli, queue, emit):
    assert cli("output", queue, "k").stderr == "No output.\n"
    client.settle({emit("é\x1b\x9b\u202e"): shardq.Retry(delay=0)})
    [task] = next(client.pull(queue))
    task.emit({"n": 1})
    client.settle([task])
    shown = cli("output", queue, "k", "--follow")
    assert shown.stdout == '"é\\u001b\\u009b\\u202e"\n{"n":1}\n'
    assert shown.stderr == "Attempt 2:\n"
    line = {"number": 2, "attempt": 2, "delivery": 2, "value": {"n": 1}}
    assert json.loads(cli("output", queue, "k", "--after", 1, "--json").stdout) == line
    assert "no task" in cli("output", queue, "unknown", status=3).stderr
