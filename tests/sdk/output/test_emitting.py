"""`emit` from each kind of consumer."""

import asyncio
import re
import threading

import pytest

import shardq
from shardq._consumer import emitter
from shardq._transport.runtimes import finish
from shardq._workflows.check import check_runs
from shardq.testing._calls import Calls
from shardq.testing._loops import OwnLoop
from tests.support.paths import ROOT
from tests.support.waiting import eventually

MEBIBYTE = "x" * ((1 << 20) - 2)


def stored(client, queue, key="k"):
    return [item.value for item in client.stream_output(queue, key, follow=False)]


def count(task):
    for number in range(task.payload):
        task.emit(number)


async def count_async(task):
    count(shardq.current_task())


def count_batch(tasks):
    for task in tasks:
        count(task)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (count, {}),
        (count_async, {}),
        (count_batch, {"batch_size": 4}),
        (count, {"executor": "process"}),
    ],
    ids=["sync", "async", "batch", "process"],
)
def test_all_that_a_handler_emits_is_stored_before_its_task_ends(
    client, worker, start, queue, function, options
):
    sizes = {"none": 0, "one": 1, "many": 2500}
    for key, size in sizes.items():
        client.enqueue(queue, size, key=key)
    worker.handler(queue, **options)(function)
    start(worker)
    for key, size in sizes.items():
        assert client.wait(queue, key, timeout=60).state == "done"
        assert stored(client, queue, key) == list(range(size))


def test_a_streams_task_emits_while_it_is_held(client, queue):
    client.enqueue(queue, key="k")
    with shardq.TaskStream(client, queue) as stream:
        [task] = stream.receive(wait=60)
        task.emit("a")
        assert next(client.stream_output(queue, "k", timeout=60)).value == "a"
        task.emit(None)
        stream.settle(task)
    assert (client.get(queue, "k").state, stored(client, queue)) == ("done", ["a", None])


def test_a_pulled_tasks_items_go_with_extend_and_settle(client, queue):
    client.enqueue(queue, key="k")
    [task] = next(client.pull(queue))
    task.emit("a")
    client.extend([task])
    assert stored(client, queue) == ["a"]
    task.emit("b")
    assert client.settle([task]) == ["applied"]
    assert stored(client, queue) == ["a", "b"]


def test_a_retry_is_told_from_an_attempt_that_timed_out(
    client, worker, start, queue, gate, time_out_after
):
    client.update_queue(queue, min_backoff=0.001, max_backoff=0.001)
    begun, is_late = threading.Event(), threading.Event()
    time_out_after(begun.is_set)

    @worker.task(queue, timeout=0.2)
    def slow() -> None:
        task = shardq.current_task()
        task.emit("begun")
        if task.attempt == 1:
            begun.set()
            gate.wait()
            task.emit("late")
            is_late.set()

    start(worker)
    handle = slow.enqueue()
    items = list(handle.stream(timeout=60))
    assert [(it.number, it.attempt, it.value) for it in items[:2]] == [
        (1, 1, "begun"),
        (2, 2, "begun"),
    ]
    gate.set()
    assert is_late.wait(60)
    assert "late" not in stored(client, queue, handle.key)


def test_a_handler_hears_of_a_cancel_through_its_output(client, queue):
    client.enqueue(queue, key="k")
    [task] = next(client.pull(queue))
    client.cancel(queue, "k")
    task.emit("a")
    client.extend([task])
    assert task.cancelled and stored(client, queue) == []


@pytest.mark.parametrize(
    ("value", "words"),
    [(b"1", "is bytes"), (float("nan"), "NaN"), (object(), "JSON"), (MEBIBYTE + "x", "1 MiB")],
    ids=["bytes", "nan", "object", "large"],
)
def test_what_is_not_a_small_json_value_is_refused_at_once(client, queue, value, words):
    client.enqueue(queue, key="k")
    [task] = next(client.pull(queue))
    with pytest.raises(shardq.InvalidArgument, match=words):
        task.emit(value)
    with pytest.raises(shardq.FailedPrecondition, match="delivered"):
        client.get(queue, "k").emit(1)


@pytest.mark.slow
def test_the_runs_limit_raises_in_the_handler_or_else_kills_the_task(client, worker, start, queue):
    client.update_queue(queue, min_backoff=0.001, max_backoff=0.001)
    reasons = []

    @worker.handler(queue)
    def flood(task):
        if task.attempt > 1:
            return task.emit("only the cluster knows that this is too much")
        with pytest.raises(shardq.FailedPrecondition) as raised:
            while True:
                task.emit(MEBIBYTE)
        reasons.append(raised.value.reason)
        return shardq.Retry() if task.key == "retried" else None

    start(worker)
    for key in "caught", "retried":
        client.enqueue(queue, key=key)
    assert client.wait(queue, "caught", timeout=60).state == "done"
    assert stored(client, queue, "caught") == [MEBIBYTE] * 16
    dead = client.wait(queue, "retried", timeout=60)
    assert (dead.state, dead.attempt) == ("dead", 2) and "16 MiB" in dead.last_error
    assert reasons == [shardq.Reason.OUTPUT_FULL] * 2


def test_emit_waits_only_while_the_buffer_is_full(client, queue, monkeypatch):
    monkeypatch.setattr(emitter, "_BUFFER_BYTES", 1000)
    client.enqueue(queue, key="k")
    [pulled] = next(client.pull(queue))
    rounds = []
    task = shardq.Task(pulled.message, on_emit=emitter.Emitter(client, rounds.append).on_emit)
    for value in "a", "b" * 1000:
        task.emit(value)
    third = threading.Thread(target=task.emit, args=["c"])
    third.start()
    third.join(0.05)
    assert third.is_alive()
    rounds.pop()()
    third.join()
    rounds.pop()()
    assert stored(client, queue) == ["a", "b" * 1000, "c"]


def test_a_workflow_emits_each_item_once(client, worker, start, queue):
    @worker.task(f"{queue}.step")
    def double(number: int) -> int:
        shardq.current_task().emit("the step's own")
        return 2 * number

    @worker.workflow(queue)
    async def run(flow: shardq.Flow) -> None:
        emit = shardq.current_task().emit
        try:
            emit("begun")
            early = flow.run(double, 4)
            for number in range(3):
                emit(await flow.run(double, number))
            emit(await early)
            emit(await flow.signal("go"))
            await flow.sleep(0.001)
        finally:
            emit("over")

    start(worker)
    handle, seen = run.enqueue(), []
    for item in handle.stream(timeout=60):
        seen.append(item.value)
        if item.value == 8:
            handle.signal("went", name="go")
    assert seen == ["begun", 0, 2, 4, 8, "went", "over"]


def test_a_workflow_starts_over_in_a_new_run_and_not_at_a_wake(worker, start, queue):
    @worker.workflow(queue)
    async def run(flow: shardq.Flow, again: bool):
        for word in "ab":
            shardq.current_task().emit(word)
            await flow.signal("read")
        return shardq.RunAgain(delay=0, payload={"again": False}) if again else None

    start(worker)
    handle, seen = run.enqueue(True), []
    for item in handle.stream(timeout=60):
        seen.append((item.value, item.delivery))
        eventually(lambda: handle.get().state == "parked")
        handle.signal(name="read")
    assert seen == [("a", 1), ("b", 1), ("a", 2), ("b", 2)]


def test_a_check_of_a_workflow_that_emits_passes_and_stores_nothing(client, worker, queue):
    @worker.workflow(queue)
    async def run(flow: shardq.Flow) -> None:
        shardq.current_task().emit("begun")

    async def check():
        async with client.async_twin() as twin:
            await check_runs({queue: worker.registry.handlers[0].function}, twin, verdicts.append)

    verdicts, key = [], run.enqueue().key
    asyncio.run(check())
    assert [each.problem for each in verdicts] == [""]
    assert stored(client, queue, key) == []


def test_the_kit_stores_output_before_it_settles(client, worker, queue):
    worker.handler(queue)(count)
    client.enqueue(queue, 2, key="k")
    with asyncio.Runner() as runner:
        calls = Calls(client, worker.registry, OwnLoop(runner), None)
        finish(calls.make(worker.registry.handlers[0], next(client.pull(queue))))
    assert (client.get(queue, "k").state, stored(client, queue)) == ("done", [0, 1])


def test_the_manuals_example_answers(cluster, start, monkeypatch):
    monkeypatch.setenv("SHARDQ_TARGET", cluster.target)
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/output.md").read_text(), re.S)
    exec(program, page := {})
    start(page["worker"])
    assert page["ask"]("Why?") == "It depends."
