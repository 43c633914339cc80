"""What users see of the worker: decorators, and ways to run and stop it."""

import asyncio
import inspect
import math
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

from shardq._client import Client
from shardq._times import Span, positive_seconds
from shardq._worker.handler import Handler, Middleware, log
from shardq.errors import FailedPrecondition, InvalidArgument
from shardq.limits import MAX_BATCH, MAX_IN_FLIGHT

F = TypeVar("F", bound=Callable[..., Any])


class Worker:
    def __init__(self, client: Client | str | None = None, *, grace: Span | None = None) -> None:
        """`client` is a Client or its target; the default finds routers as `Client()` does.

        On a stop, running tasks get `grace` to finish (default: as long as they take), and are
        then handed back.
        """
        if not isinstance(client, Client | str | None):
            raise TypeError("a Worker takes a shardq.Client or a target, also for async handlers")
        self.client = client if isinstance(client, Client) else Client(client)
        self._owns_client = self.client is not client
        self._grace = math.inf if grace is None else positive_seconds(grace, "grace")
        self._handlers: list[Handler] = []
        self._middleware: list[Middleware] = []
        self._start_hooks: list[Callable[[], object]] = []
        self._stop_hooks: list[Callable[[], object]] = []
        self._stops: SimpleQueue[bool] = SimpleQueue()
        self._serving = threading.Lock()

    def handler(
        self,
        *queues: str,
        concurrency: int = 1,
        prefetch: int = 0,
        batch_size: int | None = None,
        timeout: Span | None = None,
        lease: Span | None = None,
    ) -> Callable[[F], F]:
        """Decorate a `def` or `async def` that takes a Task; what it returns is the result.

        At most `concurrency` calls run at once, and `prefetch` more tasks wait in memory. With
        `batch_size` it takes a list of up to that many tasks. A call that lasts longer than
        `timeout` is a failed attempt. `lease` overrides the queue's, and is extended for you.
        """
        if not queues or not all(isinstance(queue, str) for queue in queues):
            raise InvalidArgument('name a queue, as in @worker.handler("remind")')
        _check_count(concurrency, "concurrency", 1, MAX_IN_FLIGHT)
        _check_count(prefetch, "prefetch", 0, MAX_IN_FLIGHT)
        if batch_size is not None:
            _check_count(batch_size, "batch_size", 1, MAX_BATCH)
        timeout = None if timeout is None else positive_seconds(timeout, "timeout")
        lease = None if lease is None else positive_seconds(lease, "lease")

        def register(function: F) -> F:
            for other in self._handlers:
                if taken := set(other.queues) & set(queues):
                    raise InvalidArgument(f"{min(taken)} already has the handler {other.name}")
            _check_function(function)
            limits = (concurrency, prefetch, batch_size, timeout, lease)
            self._handlers.append(Handler(function, queues, *limits, self._middleware))
            return function

        return register

    def middleware(self, function: F) -> F:
        """Decorate a generator that takes a Task and yields once, where the handler is to run."""
        self._middleware.append(Middleware(function))
        return function

    def on_start(self, function: F) -> F:
        """Decorate a `def` or `async def` to run before the first task."""
        self._start_hooks.append(function)
        return function

    def on_stop(self, function: F) -> F:
        """Decorate a `def` or `async def` to run after the last task, the latest hook first."""
        self._stop_hooks.insert(0, function)
        return function

    def run(self) -> None:
        """Work until `stop`, SIGTERM or SIGINT. A second signal hands back running tasks."""
        with self._stopping_on_signals():
            asyncio.run(self.serve())

    async def serve(self) -> None:
        """Work until `stop` or a cancellation, with async handlers on the present event loop."""
        self._check()
        self.client._session()
        if not self._serving.acquire(blocking=False):
            raise FailedPrecondition("this worker is already running")
        try:
            await run_hooks(self._start_hooks)
            try:
                # The program may close its client at any time, and leases must outlast that.
                with self.client._twin() as client:
                    await self._work(client)
            finally:
                await run_hooks(self._stop_hooks)
        finally:
            self._stops = SimpleQueue()
            self._serving.release()
            if self._owns_client:
                self.client.close()

    def stop(self, *, abandon: bool = False) -> None:
        """Ask for a stop and return at once. Any thread or signal handler may call it.

        Running tasks are finished first, or with `abandon` handed back.
        """
        self._stops.put(abandon)

    def _check(self) -> None:
        if not self._handlers:
            raise InvalidArgument('this worker has no handlers; add one with @worker.handler("q")')
        for handler in self._handlers:
            handler.check()

    async def _work(self, client: Client) -> None:
        # Programs that only enqueue do not pay for importing this.
        from shardq._worker.run import WorkerRun

        loop = asyncio.get_running_loop()
        run = WorkerRun(self._handlers, client, self._grace, loop, self._stops)
        queues = [queue for handler in self._handlers for queue in handler.queues]
        log.info("working on %s%s", ", ".join(queues[:20]), ", ..." if queues[20:] else "")
        ended = asyncio.wrap_future(_in_thread(run.run))
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            self.stop()
            try:
                await asyncio.shield(ended)
            except asyncio.CancelledError:
                self.stop(abandon=True)
                await ended
            raise

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """Not the loop's signal handlers, which would wait for a handler that blocks it."""
        signals, pid = 0, os.getpid()

        def on_signal(number: int, _: object) -> None:
            nonlocal signals
            signals += 1
            # A process that a handler forked has no worker to stop, and a hook may never return.
            if os.getpid() != pid or signals > 2:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self.stop(abandon=signals > 1)

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        former = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in former.items():
                signal.signal(number, handler)


async def run_hooks(hooks: Iterable[Callable[[], object]]) -> None:
    for hook in hooks:
        if inspect.isawaitable(returned := hook()):
            await returned


def _in_thread(work: Callable[[], None]) -> Future[None]:
    """Not the loop's executor, which handlers may have filled."""
    executor = ThreadPoolExecutor(1, "shardq: main loop")
    try:
        return executor.submit(work)
    finally:
        executor.shutdown(wait=False)


def _check_count(count: int, name: str, least: int, most: int) -> None:
    if not isinstance(count, int) or not least <= count <= most:
        raise InvalidArgument(f"{name} is {count!r}; must be a whole number, {least} to {most}")


def _check_function(function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidArgument("a handler must return its result, not yield it")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InvalidArgument("a handler must take one argument, the task") from None
