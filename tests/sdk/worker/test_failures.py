"""`on_failure`, and what is logged of a failed attempt."""

import asyncio
import logging
import os
import threading
import traceback
from contextvars import ContextVar
from queue import SimpleQueue

import pytest

import shardq
from shardq._consumer import settler
from shardq._worker import notifier
from tests.support.waiting import eventually


class Declined(Exception):
    """It cannot be unpickled, and what it holds cannot be pickled."""

    def __init__(self, card, *, code):
        super().__init__(f"card {card} is declined with {code}")
        self.lock = threading.Lock()


@pytest.fixture
def heard(worker):
    """Gives the next call of the hook."""
    calls = SimpleQueue()
    worker.on_failure(lambda *call: calls.put(call))
    yield lambda: calls.get(timeout=60)
    assert calls.empty()


def functions_in(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def logged(caplog, queue):
    return [record for record in caplog.records if queue in record.args]


def test_only_the_last_attempt_is_final_and_an_error(client, worker, start, queue, heard, caplog):
    client.update_queue(queue, max_attempts=2, min_backoff=0.001, max_backoff=0.001)
    worker.handler(queue)(lambda task: 1 / 0)
    client.enqueue(queue, key="k")
    start(worker)
    for attempt, is_last in [(1, False), (2, True)]:
        task, error, final = heard()
        assert (task.key, task.attempt, type(error)) == ("k", attempt, ZeroDivisionError)
        assert final is is_last
    assert client.get(queue, "k").state == "dead"
    assert [record.levelname for record in logged(caplog, queue)] == ["WARNING", "ERROR"]
    assert logged(caplog, queue)[1].exc_info[1] is error


@pytest.mark.parametrize(
    ("outcome", "kind", "level"),
    [
        (shardq.Fail("no stock"), shardq.Fail, "WARNING"),
        (shardq.Fail, shardq.Fail, "WARNING"),
        (shardq.Retry("busy"), shardq.Retry, "ERROR"),
        (object(), shardq.InvalidArgument, "ERROR"),
        # Only the cluster refuses this one.
        (shardq.Done(headers={"big": "x" * 20_000}), shardq.InvalidArgument, "ERROR"),
    ],
    ids=["fail", "class", "retry", "unencodable", "refused"],
)
def test_a_death_by_what_is_returned(
    client, worker, start, queue, heard, caplog, outcome, kind, level
):
    worker.handler(queue)(lambda task: outcome)
    client.enqueue(queue, max_attempts=1 if kind is shardq.Retry else 9)
    start(worker)
    _, error, final = heard()
    assert (type(error), final) == (kind, True)
    assert [record.levelname for record in logged(caplog, queue)] == [level]


def test_bad_arguments_and_a_result_of_another_type(client, worker, start, queue, heard):
    # The task that may be retried is cancelled first.
    client.update_queue(queue, min_backoff=3600, max_backoff=3600)

    @worker.task(queue)
    def double(number: int) -> int:
        return "two"

    start(worker)
    for payload, kind, is_final in [
        ({"number": "x"}, shardq.DecodeError, True),
        ({"number": 1, "newer": 2}, shardq.DecodeError, False),
        ({"number": 1}, shardq.InvalidArgument, True),
    ]:
        key = client.enqueue(queue, payload).key
        task, error, final = heard()
        client.cancel(queue, key)
        assert (task.key, isinstance(error, kind), final) == (key, True, is_final)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_time_out_shows_where_the_call_was(
    client, worker, start, queue, heard, gate, time_out_after, is_async
):
    begun = threading.Event()
    time_out_after(begun.is_set)

    def hang(task):
        begun.set()
        gate.wait()

    async def hang_async(task):
        begun.set()
        await asyncio.Event().wait()

    function = hang_async if is_async else hang
    worker.handler(queue, timeout=0.2)(function)
    client.enqueue(queue, key="k", max_attempts=1)
    start(worker)
    _, error, final = heard()
    assert (type(error), final) == (TimeoutError, True)
    assert function.__name__ in functions_in(error)
    assert f"in {function.__name__}" in client.get(queue, "k").last_error


def test_a_step_that_gives_up_and_its_workflow(worker, start, queue, heard, caplog):
    @worker.task(f"{queue}.step")
    def charge() -> None:
        raise shardq.Fail("declined")

    @worker.workflow(queue)
    async def order(flow):
        await flow.run(charge)

    order.enqueue()
    start(worker)
    deaths = {task.queue: (error, final) for task, error, final in (heard(), heard())}
    error, final = deaths[queue]
    assert (type(error), final) == (shardq.StepFailed, True) and "order" in functions_in(error)
    assert [record.levelname for record in logged(caplog, queue)] == ["ERROR"]
    assert [record.levelname for record in logged(caplog, charge.queue)] == ["WARNING"]


def test_a_child_process_sends_its_exception_or_its_crash(worker, start, queue, heard):
    @worker.task(queue, executor="process", max_attempts=1)
    def pay(crash: bool) -> None:
        if crash:
            os._exit(3)
        try:
            {}["card"]
        except KeyError as error:
            raise Declined(4242, code=51) from error

    start(worker)
    pay.enqueue(False)
    _, error, final = heard()
    assert isinstance(error, Declined) and str(error) == "card 4242 is declined with 51" and final
    assert traceback.extract_tb(error.__traceback__)[-1].line.startswith("raise Declined(")
    assert repr(error.__cause__) == "KeyError('card')"
    pay.enqueue(True)
    _, error, final = heard()
    assert (type(error), final) == (ChildProcessError, True)


def test_each_task_of_a_batch_is_reported(client, worker, start, queue, heard):
    @worker.handler(queue, batch_size=3, batch_wait=60)
    def index(tasks):
        return {task: KeyError(task.key) for task in tasks if task.key != "good"}

    client.enqueue_many(
        shardq.NewTask(queue, key=key, max_attempts=1) for key in ("a", "b", "good")
    )
    start(worker)
    calls = {(task.key, *error.args, final) for task, error, final in (heard(), heard())}
    assert calls == {("a", "a", True), ("b", "b", True)}


def test_a_cancelled_task_does_not_die(client, worker, start, queue, heard):
    @worker.handler(queue)
    def handle(task):
        client.cancel(queue, task.key)
        raise shardq.Fail("too late")

    client.enqueue(queue, max_attempts=1)
    start(worker)
    assert heard()[2] is False


def test_a_death_whose_answer_is_lost_is_reported_once(
    client, worker, start, queue, heard, monkeypatch
):
    send, lost = settler.settle_once, []

    def lose_first(client, settlements, *more):
        answers = send(client, settlements, *more)
        lost.append(settlements)
        return answers if lost[1:] else [(settlements, shardq.Unavailable("lost"))]

    monkeypatch.setattr(settler, "settle_once", lose_first)
    worker.handler(queue)(lambda task: shardq.Fail("no"))
    client.enqueue(queue)
    start(worker)
    assert heard()[2] is True and len(lost) == 2


def test_hooks_run_in_order_in_the_tasks_context_and_before_the_stop(cluster, start, queue, caplog):
    request_id, events = ContextVar("request_id"), []
    worker = shardq.Worker(shardq.Client(cluster.target, propagate={"id": request_id}))
    worker.on_failure(lambda task, error, final: 1 / 0)

    @worker.on_start
    async def note_loop():
        events.append(asyncio.get_running_loop())

    @worker.on_failure
    async def notify(task, error, final):
        await asyncio.sleep(0.05)
        events.append((asyncio.get_running_loop(), request_id.get(), shardq.current_task().key))

    @worker.handler(queue)
    def handle(task):
        worker.stop()
        raise shardq.Fail("no")

    worker.on_stop(lambda: events.append("stop"))
    worker.client.enqueue(queue, key="k", headers={"id": "r1"})
    start(worker).result(60)
    assert events[1:] == [(events[0], "r1", "k"), "stop"]
    [failed] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert "on_failure hook for task 'k'" in failed.message


def test_a_hook_that_hangs_is_given_up(client, worker, start, queue, gate, monkeypatch, caplog):
    monkeypatch.setattr(notifier, "_HOOK_SECONDS", 0.05)
    keys = []
    worker.on_failure(lambda *_: gate.wait())
    worker.on_failure(lambda task, *_: keys.append(task.key))
    worker.handler(queue)(lambda task: shardq.Fail("no"))
    client.enqueue(queue, key="k")
    start(worker)
    eventually(lambda: keys == ["k"])
    assert "has not returned after 0.05 s" in caplog.text


def test_slow_hooks_hold_up_new_tasks_and_miss_none(
    client, worker, start, queue, gate, monkeypatch, caplog
):
    monkeypatch.setattr(notifier, "_MOST_WAITING", 3)
    keys = []
    worker.on_failure(lambda task, *_: gate.wait() and keys.append(task.key))
    worker.handler(queue)(lambda task: shardq.Fail("no"))
    client.enqueue_many(shardq.NewTask(queue) for _ in range(8))
    start(worker)
    eventually(lambda: "3 failures wait for on_failure" in caplog.text)
    assert client.get_queue(queue).stats.dead == 3
    gate.set()
    eventually(lambda: len(keys) == len(set(keys)) == 8)


def test_a_hook_must_take_three_arguments(worker):
    with pytest.raises(shardq.InvalidArgument, match="task, error, final"):
        worker.on_failure(lambda task, error: None)
