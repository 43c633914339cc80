"""`Depends`, and async middleware around a `def`."""

import asyncio
import os
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Annotated

import fastapi
import pytest

import shardq
from shardq import Depends
from tests.sdk.worker.test_process_executor import is_gone
from tests.support.waiting import eventually

EXECUTORS = ["thread", "process"]


class Journal:
    """A file, so that child processes can write to it."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def __call__(self, line):
        with self._path.open("a") as file:
            print(line, file=file)

    def lines(self):
        return self._path.read_text().splitlines()

    @contextmanager
    def transaction(self):
        self("begin")
        try:
            yield "db"
        except BaseException:
            self("rollback")
            raise
        self("commit")

    def session(self, is_async):
        def blocking():
            with self.transaction() as db:
                yield db

        async def awaited():
            with self.transaction() as db:
                try:
                    yield db
                finally:
                    await asyncio.sleep(0)

        return awaited if is_async else blocking


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def begun(tmp_path, time_out_after):
    """A file that the handler makes when it is ready for its time-out."""
    time_out_after((path := tmp_path / "begun").exists)
    return path


def ended(client, queue, payload=None):
    return client.wait(queue, client.enqueue(queue, payload, max_attempts=1).key, timeout=60)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("async_handler", [False, True])
@pytest.mark.parametrize("async_session", [False, True])
def test_any_dependency_serves_any_handler(
    client, worker, start, queue, journal, executor, async_handler, async_session
):
    session = journal.session(async_session)

    async def repository(db=Depends(session), task=Depends(shardq.current_task)):
        return f"{db} at {task.attempt}"

    def divide(db: Annotated[str, Depends(session)], by: int, found=Depends(repository)):
        return [db, found, 6 // by]

    async def divide_async(
        db: Annotated[str, Depends(session)], by: int, found=Depends(repository)
    ):
        return divide(db, by, found)

    task = worker.task(queue, executor=executor)(divide_async if async_handler else divide)
    start(worker)
    handle = task.enqueue(2)
    assert handle.result(60) == ["db", "db at 1", 3]
    assert handle.get().payload == {"by": 2}
    assert "ZeroDivisionError" in ended(client, queue, {"by": 0}).last_error
    assert journal.lines() == ["begin", "commit", "begin", "rollback"]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("async_handler", [False, True])
@pytest.mark.parametrize("async_session", [False, True])
def test_a_time_out_rolls_back(
    client, worker, start, queue, journal, begun, executor, async_handler, async_session
):
    session = journal.session(async_session)

    def hang(task, db=Depends(session)):
        begun.touch()
        while executor == "process" or not task.lease_lost:
            time.sleep(0.01)

    async def hang_async(task, db=Depends(session)):
        begun.touch()
        await asyncio.Event().wait()

    worker.handler(queue, executor=executor, timeout=0.4)(hang_async if async_handler else hang)
    run = start(worker)
    assert "timed out" in ended(client, queue).last_error
    worker.stop()
    run.result(60)
    assert journal.lines() == ["begin", "rollback"]


@pytest.mark.slow
def test_a_child_that_ignores_the_interruption_is_killed(
    client, worker, start, queue, journal, begun
):
    @worker.handler(queue, executor="process", timeout=0.4)
    def stubborn(task, db=Depends(journal.transaction)):
        journal(os.getpid())
        while True:
            try:
                begun.touch()
                time.sleep(60)
            except BaseException:
                journal("ignored")

    start(worker)
    assert "timed out" in ended(client, queue).last_error
    eventually(lambda: is_gone(journal.lines()[1]))
    assert journal.lines()[2:] == ["ignored"]


def test_what_a_thread_opens_after_the_time_out_is_closed(
    client, worker, start, queue, journal, gate
):
    def session():
        gate.wait()
        with journal.transaction() as db:
            yield db

    @worker.handler(queue, timeout=0.1)
    async def handle(task, db=Depends(session)):
        journal("ran")

    start(worker)
    assert ended(client, queue).state == "dead"
    gate.set()
    eventually(lambda: journal.lines() == ["begin", "rollback"])


def test_a_batch_enters_it_once(client, worker, start, queue):
    pool = threading.Semaphore(15)

    def session():
        assert pool.acquire(blocking=False)
        yield
        pool.release()

    @worker.handler(queue, batch_size=100, batch_wait=60)
    def index(tasks, db=Depends(session)):
        return [len(tasks)] * len(tasks)

    client.enqueue_many(shardq.NewTask(queue) for _ in range(100))
    start(worker)
    eventually(lambda: client.get_queue(queue).stats.done == 100)


def test_a_blocking_pool_does_not_stop_the_calls_that_refill_it(client, worker, start, queue):
    pool = threading.Semaphore(1)

    def session():
        with pool:
            yield

    @worker.handler(queue, concurrency=50)
    async def handle(task, db=Depends(session)):
        await asyncio.sleep(0.001)

    client.enqueue_many(shardq.NewTask(queue) for _ in range(50))
    start(worker)
    eventually(lambda: client.get_queue(queue).stats.done == 50)


def test_a_raised_success_commits_and_a_failed_commit_fails(client, worker, start, queue, journal):
    def careless(task=Depends(shardq.current_task), db=Depends(journal.transaction)):
        try:
            yield
        except KeyError:
            return
        if task.payload == "conflict":
            raise RuntimeError("cannot commit")

    @worker.handler(queue)
    def handle(task, _=Depends(careless)):
        raise KeyError("lost") if task.payload == "error" else shardq.Done("made")

    start(worker)
    assert ended(client, queue).result == "made"
    assert ended(client, queue, "conflict").last_error.endswith("cannot commit")
    assert ended(client, queue, "error").last_error.endswith("KeyError: 'lost'")
    assert journal.lines()[1::2] == ["commit", "rollback", "rollback"]


NUMBERS = iter(range(1000))


def count():
    return next(NUMBERS)


class Counted:
    def __init__(self, number: "Annotated[int, fastapi.Depends(count)]", unit: str = "m"):
        self.number = number


def test_fastapis_own_forms(worker, start, queue, journal):
    @asynccontextmanager
    async def pool():
        with journal.transaction() as made:
            yield made

    @worker.task(queue)
    def measure(
        counted: Annotated[Counted, fastapi.Depends()],
        lasting: Annotated[str, fastapi.Depends(pool, scope="lifespan")],
        /,
        *sizes: int,
        same: "NotImported" = fastapi.Depends(count),  # noqa: F821
        fresh=fastapi.Depends(count, use_cache=False),
    ):
        return [same - counted.number, fresh - same, lasting, *sizes]

    worker.on_stop(lambda: journal("stop"))
    run = start(worker)
    assert measure.enqueue(7, 8).result(60) == [0, 1, "db", 7, 8]
    assert measure.enqueue().result(60) == [0, 1, "db"]
    worker.stop()
    run.result(60)
    assert journal.lines() == ["begin", "commit", "stop"]


def test_no_payload_can_give_a_dependency(client, worker, start, queue):
    @worker.task(queue)
    def pay(role=Depends(lambda: "guest"), **more: str):
        return role

    with pytest.raises(shardq.InvalidArgument, match="'role' is a dependency"):
        pay.enqueue(role="admin")
    start(worker)
    assert client.call(queue, {"role": "admin"}) == "guest"


def from_request(request: fastapi.Request): ...
def from_header(token: str | None = fastapi.Header(None)): ...
def circular(it: "Annotated[int, Depends(circular)]"): ...


@pytest.mark.parametrize(
    ("dependency", "words"),
    [
        (from_request, "from_request takes 'request'"),
        (from_header, "from_header takes 'token'"),
        (circular, "depends on itself"),
        (None, "needs a function"),
    ],
)
def test_an_unusable_dependency_is_named_at_the_start(worker, queue, dependency, words):
    worker.handler(queue)(lambda task, it=Depends(dependency): None)
    with pytest.raises(shardq.InvalidArgument, match=words):
        worker.run()


def test_other_mistakes_are_named(client, worker, queue):
    with pytest.raises(shardq.InvalidArgument, match="without calling it"):
        Depends(count())

    @worker.workflow(queue)
    async def order(flow, number=Depends(count)): ...

    with pytest.raises(shardq.InvalidArgument, match="give 'number' to a step"):
        worker.run()
    other = shardq.Worker(client)
    other.handler(queue)(lambda task, db: None)
    with pytest.raises(shardq.InvalidArgument, match="then only dependencies"):
        other.run()


@pytest.mark.parametrize("executor", EXECUTORS)
def test_async_middleware_wraps_a_def(client, worker, start, queue, executor):
    user, loops = ContextVar("user"), []

    @worker.on_start
    async def note_loop():
        loops.append(asyncio.get_running_loop())

    @worker.middleware
    async def identify(task):
        assert [asyncio.get_running_loop()] == loops
        if task.payload == "nobody":
            raise shardq.Fail("turned away")
        token = user.set(task.payload)
        try:
            async with asyncio.timeout(60):
                yield
        except KeyError:
            raise shardq.Fail("translated") from None
        finally:
            user.reset(token)

    worker.handler(queue, executor=executor)(lambda task: {"ada": 1}[user.get()])
    start(worker)
    assert client.call(queue, "ada") == 1
    assert ended(client, queue, "bob").last_error.endswith("translated")
    assert ended(client, queue, "nobody").last_error.endswith("turned away")
