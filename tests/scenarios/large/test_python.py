"""Large payloads and results through the SDK, and the command line."""

import asyncio
import base64
import json

import pytest

import shardq
from shardq._transport.connection import Connection
from tests.scenarios.large.conftest import LARGE, MIB
from tests.support.waiting import eventually

TEXT = LARGE[: len(LARGE) // 2].hex()


def backwards(text: str) -> str:
    return text[::-1]


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["thread", "process"])
def test_the_largest_goes_to_a_handler_and_back(client, worker, start, large_queue, executor):
    options = {"executor": executor} if executor == "process" else {}
    reverse = worker.task(large_queue, **options)(backwards)
    start(worker)
    text = (4 * TEXT)[: 16 * MIB - 100]
    assert (reverse.enqueue(text).result(timeout=60) == text[::-1]) is True


def test_a_batch_goes_to_an_async_batch_handler(cluster, worker, start, large_queue):
    @worker.handler(large_queue, batch_size=10)
    async def measure(tasks: list[shardq.Task[bytes]]):
        return [task.payload == LARGE for task in tasks]

    async def send():
        async with shardq.AsyncClient(cluster.target) as client:
            await client.enqueue_many(shardq.NewTask(large_queue, LARGE, key=key) for key in "ab")
            await asyncio.gather(*(client.enqueue(large_queue, LARGE, key=key) for key in "cde"))
            return [(await client.wait(large_queue, key)).result for key in "abcde"]

    start(worker)
    assert asyncio.run(send()) == [True] * 5


def test_only_a_large_request_waits_for_room_in_a_router(client, large_queue, monkeypatch):
    attempt, refused = Connection._attempt, []

    async def refuse_each_once(self, method, request, deadline):
        if (key := request.tasks[0].key) in refused:
            return await attempt(self, method, request, deadline)
        refused.append(key)
        error = shardq.ResourceExhausted("the router is overloaded")
        error.reason = shardq.Reason.OVERLOADED
        raise error

    monkeypatch.setattr(Connection, "_attempt", refuse_each_once)
    assert client.enqueue_many([shardq.NewTask(large_queue, LARGE)]).created == 1
    with pytest.raises(shardq.ResourceExhausted):
        client.enqueue_many([shardq.NewTask(large_queue)])


def test_a_refusal_has_its_reason_also_before_anything_is_sent(client, queue):
    for sender, size in [(client, MIB + 1), (shardq.Client("127.0.0.1:1"), 16 * MIB + 1)]:
        with pytest.raises(shardq.InvalidArgument, match="max_payload") as refused:
            sender.enqueue(queue, bytes(size))
        assert refused.value.reason == shardq.Reason.PAYLOAD_TOO_LARGE


def test_too_large_a_result_kills_its_task_and_names_the_setting(client, worker, start, queue):
    client.update_queue(queue, max_payload=10)
    worker.handler(queue)(lambda task: "x" * 10)
    start(worker)
    task = client.wait(queue, client.enqueue(queue).key, timeout=60)
    assert task.state == "dead" and f"max_payload of queue {queue}" in task.last_error


def test_a_follow_up_and_a_schedule_carry_it(client, worker, start, large_queue):
    origin = f"{large_queue}.origin"
    follow_up = shardq.NewTask(large_queue, LARGE, key="followed")
    worker.handler(origin)(lambda task: shardq.Done(follow_ups=[follow_up]))
    start(worker)
    client.enqueue(origin)
    client.put_schedule(large_queue, shardq.NewTask(large_queue, LARGE), every=10**8)
    client.fire_schedule(large_queue)
    client.delete_schedule(large_queue)
    eventually(lambda: client.get_queue(large_queue).stats.pending >= 2)
    with shardq.TaskStream(client, large_queue) as stream:
        assert all(stream.receive(wait=60)[0].raw_payload == LARGE for _ in range(2))


@pytest.mark.slow
def test_a_workflow_waits_for_the_setting_and_then_passes_them_on(
    client, worker, start, large_queue
):
    steps = f"{large_queue}.steps"
    client.update_queue(large_queue, max_backoff=0.5)
    reverse = worker.task(steps)(backwards)

    @worker.workflow(large_queue)
    async def twice(flow, text: str) -> str:
        kept = await flow.once(lambda: text)
        return await flow.run(reverse.options(key="far"), await flow.run(reverse, kept))

    start(worker)
    run = twice.enqueue(TEXT)
    eventually(
        lambda: f"max_payload of queue {steps}" in client.get(large_queue, run.key).last_error
    )
    client.update_queue(steps, max_payload=6 * MIB)
    assert (run.result(timeout=60) == TEXT) is True


def test_the_command_line_sets_it_and_loads_files(cli, client, queue, tmp_path):
    assert cli.json("queue", "set", queue, "--max-payload", "5MiB")["max_payload"] == 5 * MIB
    client.update_queue(queue, topics=[queue])
    (file := tmp_path / "payload").write_bytes(LARGE)
    cli("enqueue", queue, "--key", "file", "--payload-file", str(file))
    lines = [
        json.dumps({"key": key, "payload_base64": base64.b64encode(data).decode()})
        for key, data in [("line", LARGE), ("over", LARGE + b"!"), ("small", b"")]
    ]
    loaded = cli("publish", queue, "--file", "-", input="\n".join(lines), status=1)
    assert loaded.stdout == "2 published, 1 rejected.\n" and "max_payload" in loaded.stderr
    assert all(client.get(queue, key).raw_payload == LARGE for key in ("file", "line"))
