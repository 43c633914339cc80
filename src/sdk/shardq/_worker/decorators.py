"""A worker's decorators, which fill its registry."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar, Unpack, overload

from shardq._client.clients import Client
from shardq._client.functions.function import (
    AsyncTaskFunction,
    TaskDecorator,
    TaskFunction,
    task_function,
)
from shardq._client.outbox.drivers import PresentTransaction
from shardq._model.callables import is_async
from shardq._model.new_task import TaskOptions, new_message
from shardq._model.times import Span, positive_seconds
from shardq._worker.handler import Handler
from shardq._worker.middleware import Middleware
from shardq._worker.registry import Registry
from shardq._workflows.flow import Flow
from shardq._workflows.waker import Waker
from shardq._workflows.workflow import Workflow, WorkflowDecorator
from shardq.errors import InvalidArgument
from shardq.limits import MAX_BATCH, MAX_IN_FLIGHT

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
ExecutorName: TypeAlias = Literal["thread", "process"]

_MOST_BATCH_WAIT_SECONDS = 3600


class Decorators:
    """The half of a Worker that a program fills in before it runs."""

    # Where its functions are enqueued, unless they are told: as `within` of their `options`.
    _within: PresentTransaction | None = None

    def __init__(self, client: Client) -> None:
        self.client = client
        # For whatever runs the worker.
        self.registry = Registry()
        self._middleware: list[Middleware] = []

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
        settings = self._settings(concurrency, prefetch, None, timeout, lease, executor)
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
        settings = self._settings(concurrency, prefetch, None, timeout, lease, "thread")
        return self._decorate(queue, Workflow, settings, defaults)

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
            made = wrap(self, name, function, {**defaults, "within": self._within})
            signature = made.signature
            handle = signature.handle_async if is_async(function) else signature.handle
            if isinstance(made, Workflow):
                handle = Waker(self, signature, self.registry.records)
            self.registry.add(Handler(handle, made.__name__, (name,), signature, **settings))
            return made

        return register(queue) if callable(queue) else register

    def handler(
        self,
        *queues: str,
        concurrency: int = 1,
        prefetch: int = 0,
        batch_size: int | None = None,
        batch_wait: Span | None = None,
        timeout: Span | None = None,
        lease: Span | None = None,
        executor: ExecutorName = "thread",
    ) -> Callable[[F], F]:
        """Decorate a `def` or `async def` that takes a Task; what it returns is the result.

        At most `concurrency` calls run at once, and `prefetch` more tasks wait in memory. With
        `batch_size` it takes a list of up to that many tasks, and waits `batch_wait` for them.
        A call that lasts longer than `timeout` is a failed attempt. `lease` overrides the queue's,
        and is extended for you.
        With `executor="process"` calls run in child processes, which a time-out or a cancel kills.
        """
        if not queues or not all(isinstance(queue, str) for queue in queues):
            raise InvalidArgument('name a queue, as in @worker.handler("remind")')
        settings = self._settings(concurrency, prefetch, batch_size, timeout, lease, executor)
        if batch_wait:
            settings["batch_wait"] = positive_seconds(batch_wait, "batch_wait")
            if batch_size is None or settings["batch_wait"] > _MOST_BATCH_WAIT_SECONDS:
                raise InvalidArgument("batch_wait needs a batch_size, and must be at most an hour")

        def register(function: F) -> F:
            _refuse_generator(function)
            try:
                inspect.signature(function).bind_partial(None)
            except TypeError:
                raise InvalidArgument("a handler must take one argument, the task") from None
            name = getattr(function, "__name__", queues[0])
            self.registry.add(Handler(function, name, queues, signature=None, **settings))
            return function

        return register

    def middleware(self, function: F) -> F:
        """Decorate a generator that takes a Task and yields once, where the handler is to run."""
        self._middleware.append(Middleware(function))
        return function

    def on_start(self, function: F) -> F:
        """Decorate a `def` or `async def` to run before the first task."""
        self.registry.hooks.on_start.append(function)
        return function

    def on_stop(self, function: F) -> F:
        """Decorate a `def` or `async def` to run after the last task, the latest hook first."""
        self.registry.hooks.on_stop.insert(0, function)
        return function

    def on_failure(self, function: F) -> F:
        """Decorate a `def` or `async def` that takes `(task, error, final)`.

        It is called for each failed attempt that this worker makes, once the cluster has heard of
        it. `final` says whether the task is now dead.
        """
        _refuse_generator(function)
        try:
            inspect.signature(function).bind(None, None, None)
        except TypeError:
            raise InvalidArgument("an on_failure hook must take (task, error, final)") from None
        self.registry.hooks.on_failure.append(function)
        return function

    def _settings(
        self,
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
            "middleware": self._middleware,
            "propagated": self.client.caller.propagated,
            "concurrency": concurrency,
            "prefetch": prefetch,
            "batch_size": batch_size,
            "batch_wait": None,
            "timeout": None if timeout is None else positive_seconds(timeout, "timeout"),
            "lease": None if lease is None else positive_seconds(lease, "lease"),
            "in_child_process": executor == "process",
        }


def _check_count(count: int, name: str, least: int, most: int) -> None:
    if not isinstance(count, int) or not least <= count <= most:
        raise InvalidArgument(f"{name} is {count!r}; must be a whole number, {least} to {most}")


def _refuse_generator(function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidArgument("a handler must return its result, not yield it")
