"""What users see of the worker: decorators, and ways to run and stop it."""

import asyncio
import inspect
import math
import queue
import signal
import threading
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

from shardq._api.consuming import default_worker_name
from shardq._client import Client
from shardq._functions.function import AsyncTaskFunction, TaskDecorator, TaskFunction, task_function
from shardq._functions.signature import Signature
from shardq._new_task import TaskOptions, new_message
from shardq._times import Span, positive_seconds
from shardq._worker.context import CallContexts
from shardq._worker.event_loop import containing_exits, run_to_end
from shardq._worker.handler import Handler, Middleware
from shardq._worker.hooks import Hooks
from shardq._worker.log import log
from shardq._worker.monitor import Monitor
from shardq._worker.signals import handling_stop_signals
from shardq._workflows.flow import Flow
from shardq._workflows.record import Records
from shardq._workflows.workflow import Workflow, WorkflowDecorator
from shardq.errors import FailedPrecondition, InvalidArgument
from shardq.limits import MAX_BATCH, MAX_IN_FLIGHT

if TYPE_CHECKING:
    from shardq._worker.processes.channel import Channel
    from shardq._worker.processes.fork_server import ForkServer
    from shardq._worker.runners import Executor

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
ExecutorName: TypeAlias = Literal["thread", "process"]


class Worker:
    def __init__(
        self,
        client: Client | str | None = None,
        *,
        grace: Span | None = None,
        name: str | None = None,
    ) -> None:
        """`client` is a Client or its target; the default finds routers as `Client()` does.

        On a stop, running tasks get `grace` to finish (default: as long as they take), and are
        then handed back. Listings show it as `name`, and otherwise as its host and process id.
        """
        if not isinstance(client, Client | str | None):
            raise TypeError("a Worker takes a shardq.Client or a target, also for async handlers")
        self.client = client if isinstance(client, Client) else Client(client)
        self._name = name
        self._owns_client = self.client is not client
        self._grace = math.inf if grace is None else positive_seconds(grace, "grace")
        self._handlers: list[Handler] = []
        self._middleware: list[Middleware] = []
        self._hooks = Hooks()
        self._records = Records()
        self._stops: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._serving = threading.Lock()
        self._taking_tasks = False
        # In a child of the process executor: the way to the worker itself.
        self._parent: Channel | None = None
        # `shardq worker` sets the first two and reads the third.
        self._only_queues: Collection[str] | None = None
        self._monitor = Monitor()
        self._stopped_by_program = False

    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> AsyncTaskFunction[P, T]: ...
    @overload
    def task(self, function: Callable[P, T], /) -> TaskFunction[P, T]: ...
    @overload
    def task(
        self,
        queue: str | None = None,
        /,
        *,
        concurrency: int = 1,
        prefetch: int = 0,
        timeout: Span | None = None,
        lease: Span | None = None,
        executor: ExecutorName = "thread",
        **defaults: Unpack[TaskOptions],
    ) -> TaskDecorator: ...
    def task(
        self,
        queue: str | Callable[..., Any] | None = None,
        /,
        *,
        concurrency: int = 1,
        prefetch: int = 0,
        timeout: Span | None = None,
        lease: Span | None = None,
        executor: ExecutorName = "thread",
        **defaults: Unpack[TaskOptions],
    ) -> Any:
        """Decorate a `def` or `async def`, so that calls of it can be enqueued.

        The queue is named after the function unless it is given. The options are those of
        `handler`, and any of `Client.enqueue` as defaults for enqueueing.
        """
        settings = _settings(concurrency, prefetch, None, timeout, lease, executor)
        return self._decorate(queue, task_function, settings, defaults)

    @overload
    def workflow(
        self, function: Callable[Concatenate[Flow, P], Coroutine[Any, Any, T]], /
    ) -> Workflow[P, T]: ...
    @overload
    def workflow(
        self,
        queue: str | None = None,
        /,
        *,
        concurrency: int = 100,
        prefetch: int = 0,
        timeout: Span | None = None,
        lease: Span | None = None,
        **defaults: Unpack[TaskOptions],
    ) -> WorkflowDecorator: ...
    def workflow(
        self,
        queue: str | Callable[..., Any] | None = None,
        /,
        *,
        concurrency: int = 100,
        prefetch: int = 0,
        timeout: Span | None = None,
        lease: Span | None = None,
        **defaults: Unpack[TaskOptions],
    ) -> Any:
        """Decorate an `async def` that takes a Flow and then its own arguments.

        It runs again from the top at each wake, so it may only decide; effects go in steps. The
        options are those of `task`. `concurrency` and `timeout` bound wakes, and not waiting.
        """
        settings = _settings(concurrency, prefetch, None, timeout, lease, "thread")
        wrap = partial(Workflow[..., Any], records=self._records)
        return self._decorate(queue, wrap, settings, defaults)

    def _decorate(
        self,
        queue: str | Callable[..., Any] | None,
        wrap: Callable[..., Any],
        settings: dict[str, Any],
        defaults: TaskOptions,
    ) -> Any:
        new_message("", None, defaults)

        def register(function: Callable[..., Any]) -> Any:
            name = queue if isinstance(queue, str) else getattr(function, "__name__", None)
            if not name:
                raise InvalidArgument('name a queue, as in @worker.task("mail.send")')
            _refuse_generator(function)
            made = wrap(self, name, function, defaults)
            self._add(made._handle_task, made.__name__, (name,), settings, made._signature)
            return made

        return register(queue) if callable(queue) else register

    def handler(
        self,
        *queues: str,
        concurrency: int = 1,
        prefetch: int = 0,
        batch_size: int | None = None,
        timeout: Span | None = None,
        lease: Span | None = None,
        executor: ExecutorName = "thread",
    ) -> Callable[[F], F]:
        """Decorate a `def` or `async def` that takes a Task; what it returns is the result.

        At most `concurrency` calls run at once, and `prefetch` more tasks wait in memory. With
        `batch_size` it takes a list of up to that many tasks. A call that lasts longer than
        `timeout` is a failed attempt. `lease` overrides the queue's, and is extended for you.
        With `executor="process"` calls run in child processes, which a time-out or a cancel kills.
        """
        if not queues or not all(isinstance(queue, str) for queue in queues):
            raise InvalidArgument('name a queue, as in @worker.handler("remind")')
        settings = _settings(concurrency, prefetch, batch_size, timeout, lease, executor)

        def register(function: F) -> F:
            _refuse_generator(function)
            try:
                inspect.signature(function).bind(None)
            except TypeError:
                raise InvalidArgument("a handler must take one argument, the task") from None
            self._add(function, getattr(function, "__name__", queues[0]), queues, settings)
            return function

        return register

    def middleware(self, function: F) -> F:
        """Decorate a generator that takes a Task and yields once, where the handler is to run."""
        self._middleware.append(Middleware(function))
        return function

    def on_start(self, function: F) -> F:
        """Decorate a `def` or `async def` to run before the first task."""
        self._hooks.on_start.append(function)
        return function

    def on_stop(self, function: F) -> F:
        """Decorate a `def` or `async def` to run after the last task, the latest hook first."""
        self._hooks.on_stop.insert(0, function)
        return function

    def run(self) -> None:
        """Work until `stop`, SIGTERM or SIGINT. A second signal hands back running tasks."""
        with self._stopping_on_signals():
            run_to_end(self.serve())

    async def serve(self) -> None:
        """Work until `stop` or a cancellation, with async handlers on the present event loop."""
        self._check()
        self.client._session()
        if not self._serving.acquire(blocking=False):
            raise FailedPrecondition("this worker is already running")
        try:
            with self._fork_server() as fork_server:
                forked = list(self._handlers)
                await self._hooks.start()
                try:
                    self._taking_tasks = True
                    # The program may close its client at any time, and leases must outlast that.
                    with self.client._twin() as client:
                        await self._work(client, fork_server, forked)
                finally:
                    self._taking_tasks = False
                    await self._hooks.stop()
        finally:
            self._stops = queue.SimpleQueue()
            self._serving.release()
            if self._owns_client:
                self.client.close()

    def stop(self, *, abandon: bool = False) -> None:
        """Ask for a stop and return at once. Any thread or signal handler may call it.

        Running tasks are finished first, or with `abandon` handed back.
        """
        self._stopped_by_program = True
        self._request_stop(abandon)

    def _request_stop(self, abandon: bool) -> None:
        if self._parent:
            self._parent.send("stop worker", abandon)
        else:
            self._stops.put(abandon)

    def _add(
        self,
        function: Callable[[Any], Any],
        name: str,
        queues: tuple[str, ...],
        settings: dict[str, Any],
        signature: Signature | None = None,
    ) -> None:
        if self._taking_tasks:
            raise FailedPrecondition(
                f"the worker is running, so {name} would never be called; "
                "add handlers before it starts, or in a start hook"
            )
        for other in self._handlers:
            if taken := set(other.queues) & set(queues):
                raise InvalidArgument(f"{min(taken)} already has the handler {other.name}")
        self._handlers.append(
            Handler(
                function=function,
                name=name,
                queues=queues,
                middleware=self._middleware,
                signature=signature,
                **settings,
            )
        )

    def _check(self) -> None:
        if not self._handlers:
            raise InvalidArgument('this worker has no handlers; add one with @worker.handler("q")')
        for handler in self._handlers:
            handler.check()

    def _selected(self) -> dict[Handler, tuple[str, ...]]:
        """The handlers to run, each with the queues to run it for."""
        known = [name for handler in self._handlers for name in handler.queues]
        wanted = set(known if self._only_queues is None else self._only_queues)
        if unknown := wanted.difference(known):
            raise InvalidArgument(
                f"the worker has no handler for {min(unknown)!r}; its queues are {_listed(known)}"
            )
        return {
            handler: queues
            for handler in self._handlers
            if (queues := tuple(name for name in handler.queues if name in wanted))
        }

    @contextmanager
    def _fork_server(self) -> Iterator["ForkServer | None"]:
        """Started before the hooks, so that no child shares a connection that they open."""
        if not any(handler.in_child_process for handler in self._handlers):
            yield None
            return
        from shardq._worker.processes.child import serve_calls
        from shardq._worker.processes.fork_server import ForkServer

        def child_main(channel: "Channel") -> None:
            self._parent = channel
            serve_calls(channel, self._handlers, self._hooks)

        with closing(ForkServer(child_main)) as server:
            yield server

    def _executor_for(
        self,
        handler: Handler,
        contexts: CallContexts,
        fork_server: "ForkServer | None",
        forked: list[Handler],
    ) -> "Executor | None":
        from shardq._worker.runners import InThread

        if not handler.in_child_process:
            return None if handler.is_async else InThread(handler, contexts)
        if not fork_server or handler not in forked:
            raise InvalidArgument(f'{handler.name} has executor="process", so a hook cannot add it')
        from shardq._worker.processes.pool import ProcessPool

        return ProcessPool(
            fork_server,
            forked.index(handler),
            self._monitor.max_memory,
            lambda abandon: self.stop(abandon=abandon),
        )

    async def _work(
        self, client: Client, fork_server: "ForkServer | None", forked: list[Handler]
    ) -> None:
        # Programs that only enqueue do not pay for importing this.
        from shardq._worker.run import WorkerRun

        self._monitor.on_start()
        contexts = CallContexts()
        handlers = {
            replace(handler, queues=queues): self._executor_for(
                handler, contexts, fork_server, forked
            )
            for handler, queues in self._selected().items()
        }
        run = WorkerRun(
            handlers,
            client,
            name=self._name or default_worker_name(),
            grace=self._grace,
            contexts=contexts,
            stops=self._stops,
            monitor=self._monitor,
            is_fork_server_alive=fork_server.is_alive if fork_server else lambda: True,
        )
        log.info("working on %s", _listed([name for each in handlers for name in each.queues]))
        with ExitStack() as stack:
            if None in handlers.values():
                stack.enter_context(containing_exits(asyncio.get_running_loop()))
            await self._wait_for(asyncio.wrap_future(_in_thread(run.run)))

    async def _wait_for(self, ended: asyncio.Future[None]) -> None:
        """A cancellation is a stop, and a second one abandons running tasks."""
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
        signals = 0

        def on_signal(number: int, _: object) -> None:
            nonlocal signals
            signals += 1
            # A hook may never return.
            if signals > 2:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self._request_stop(abandon=signals > 1)

        with handling_stop_signals(on_signal):
            yield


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


def _settings(
    concurrency: int,
    prefetch: int,
    batch_size: int | None,
    timeout: Span | None,
    lease: Span | None,
    executor: str,
) -> dict[str, Any]:
    """A decorator's options, checked, as fields of a Handler."""
    _check_count(concurrency, "concurrency", 1, MAX_IN_FLIGHT)
    _check_count(prefetch, "prefetch", 0, MAX_IN_FLIGHT)
    if batch_size is not None:
        _check_count(batch_size, "batch_size", 1, MAX_BATCH)
    if executor not in ("thread", "process"):
        raise InvalidArgument(f'executor is {executor!r}; must be "thread" or "process"')
    return {
        "concurrency": concurrency,
        "prefetch": prefetch,
        "batch_size": batch_size,
        "timeout": None if timeout is None else positive_seconds(timeout, "timeout"),
        "lease": None if lease is None else positive_seconds(lease, "lease"),
        "in_child_process": executor == "process",
    }


def _refuse_generator(function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidArgument("a handler must return its result, not yield it")


def _listed(queues: list[str]) -> str:
    return ", ".join(queues[:20]) + (", ..." if queues[20:] else "")
