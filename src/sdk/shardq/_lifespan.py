"""A worker and a relay, for as long as an application runs on the same event loop."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple, Self

from shardq._client.clients import AsyncClient, Client, blocking_twin
from shardq._consumer import readiness
from shardq._consumer.log import log
from shardq._worker import sentry
from shardq._worker.crossing import in_thread
from shardq._worker.registry import enter_lasting
from shardq._worker.worker import Worker
from shardq.errors import FailedPrecondition, InvalidArgument

# A server's shutdown waits for open responses, which may be waiting for the worker that has died.
_SHUTDOWN_SECONDS = 60


class Host(NamedTuple):
    """An application that has started, and leaves its tasks and its outbox to the test kit."""

    worker: Worker | None
    loop: asyncio.AbstractEventLoop
    # As the start hooks have left it.
    context: Context
    outbox_dsn: str | None


class _Death(NamedTuple):
    role: readiness.Role
    error: BaseException
    last_resort: threading.Timer


# Not None while a test has the kit, unless the test wants workers to run by themselves.
hosts_in_test: list[Host] | None = None
# A test's process is never stopped; the test gets the error when its application shuts down.
is_in_test = False


class Lifespan:
    """Give it to FastAPI or Starlette as `lifespan=`, or enter it with `async with`."""

    def __init__(
        self,
        runs: Worker | Client | AsyncClient,
        /,
        *,
        outbox: Any = None,
        create_outbox: bool = False,
    ) -> None:
        """It runs the worker; given a client, it runs only a relay.

        `outbox` is the database to relay: a DSN, or an engine of SQLAlchemy. `create_outbox` first
        does there what `shardq outbox init` does.
        """
        if not isinstance(runs, Worker | Client | AsyncClient):
            raise TypeError("a Lifespan takes a shardq.Worker, or a client to run only a relay")
        if outbox is None and (create_outbox or not isinstance(runs, Worker)):
            raise InvalidArgument("name the application's database, as in outbox=engine")
        self._worker = runs if isinstance(runs, Worker) else None
        self._client = runs.client if isinstance(runs, Worker) else blocking_twin(runs)
        self._outbox = outbox
        self._create_outbox = create_outbox
        self._running: AsyncExitStack | None = None
        self._is_left_to_kit = False
        self._death: _Death | None = None

    def __call__(self, app: object) -> Self:
        return self

    def why_unready(self) -> list[str]:
        """For the application's health check. Empty while the worker and the relay can work."""
        if death := self._death:
            return [f"the {death.role} has died: {death.error}"]
        if self._running and self._is_left_to_kit:
            return []
        return readiness.problems("worker" if self._worker else "relay")

    async def __aenter__(self) -> None:
        if self._running:
            raise FailedPrecondition("this Lifespan is already running")
        self._death, self._is_left_to_kit = None, hosts_in_test is not None
        dsn = await self._prepare_outbox()
        async with AsyncExitStack() as stack:
            if hosts_in_test is None:
                await self._start(dsn, stack)
            else:
                await self._leave_to_kit(hosts_in_test, dsn, stack)
            self._running = stack.pop_all()

    async def __aexit__(self, *_: object) -> None:
        running, self._running = self._running, None
        if not running:
            return
        try:
            await running.aclose()
        finally:
            if self._death:
                self._death.last_resort.cancel()
        if self._death:
            raise self._death.error

    async def _prepare_outbox(self) -> str | None:
        if self._outbox is None:
            return None
        from shardq._relay.database import dsn_of, prepare

        dsn = dsn_of(self._outbox)
        await _off_loop(partial(prepare, dsn, create=self._create_outbox))
        return dsn

    async def _start(self, dsn: str | None, stack: AsyncExitStack) -> None:
        """The relay starts last, so that no child of the process executor inherits its connection.

        It also stops last, since the worker's last tasks may write to the outbox.
        """
        relaying = await stack.enter_async_context(AsyncExitStack())
        if self._worker:
            await stack.enter_async_context(self._serving(self._worker))
        if dsn is not None:
            from shardq._relay.relay import Relay
            from shardq._relay.store import connect_to

            relay = Relay(partial(connect_to, dsn), self._client)
            relay.start(partial(self._stop_process, "relay"))
            relaying.push_async_callback(_off_loop, relay.close)

    @asynccontextmanager
    async def _serving(self, worker: Worker) -> AsyncIterator[None]:
        started = asyncio.get_running_loop().create_future()
        worker.controls.on_started = partial(started.set_result, None)
        serving = asyncio.create_task(worker.serve(), name="shardq: worker")
        try:
            await asyncio.wait([started, serving], return_when=asyncio.FIRST_COMPLETED)
            if started.done():
                serving.add_done_callback(self._note_crash)
                yield
        finally:
            worker.controls.on_started = None
            serving.remove_done_callback(self._note_crash)
            # That is a stop. If this task is cancelled meanwhile, running tasks are handed back.
            serving.cancel()
            try:
                await serving
            except asyncio.CancelledError:
                if (present := asyncio.current_task()) and present.cancelling():
                    raise

    def _note_crash(self, ended: asyncio.Task[None]) -> None:
        if not ended.cancelled() and (error := ended.exception()):
            self._stop_process("worker", error)

    def _stop_process(self, role: readiness.Role, error: BaseException) -> None:
        """Otherwise the application would go on taking work that nothing does."""
        reported = sentry.capture(error) if sentry.is_on() else error
        log.critical("the %s has died, so its process stops", role, exc_info=reported)
        if self._death:
            return
        self._death = _Death(role, error, threading.Timer(_SHUTDOWN_SECONDS, os._exit, [1]))
        if not is_in_test:
            self._death.last_resort.daemon = True
            self._death.last_resort.start()
            # To a server that is a request to shut down, which leaves this Lifespan.
            os.kill(os.getpid(), signal.SIGTERM)

    async def _leave_to_kit(
        self, hosts: list[Host], dsn: str | None, stack: AsyncExitStack
    ) -> None:
        if self._worker:
            registry = self._worker.registry
            registry.check()
            await registry.hooks.start()
            stack.push_async_callback(registry.hooks.stop)
            await enter_lasting(registry.handlers, stack)
        hosts.append(host := Host(self._worker, asyncio.get_running_loop(), copy_context(), dsn))
        stack.callback(hosts.remove, host)


async def _off_loop(work: Callable[[], None]) -> None:
    await asyncio.wrap_future(in_thread(work, "relay"))
