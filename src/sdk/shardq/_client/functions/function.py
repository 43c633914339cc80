"""A function that can also be enqueued."""

from collections.abc import Callable, Coroutine, Mapping
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from shardq._client.functions.handle import OutboxHandle, TaskHandle
from shardq._client.functions.signature import Signature
from shardq._client.outbox.drivers import PresentTransaction
from shardq._client.outbox.within import Written
from shardq._client.producing import Enqueued
from shardq._model.callables import is_async
from shardq._model.new_task import NewTask, TaskOptions

if TYPE_CHECKING:
    from shardq._client.clients import Client

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class HasClient(Protocol):
    client: "Client"


class TemplateOptions(TaskOptions, total=False):
    # A connection, as for `Client.within`.
    within: Any


class TaskTemplate(Generic[P, R]):
    """A task's function with options for enqueueing it. `options` makes another; none changes."""

    def __init__(
        self, worker: HasClient, queue: str, signature: Signature, options: Mapping[str, Any]
    ) -> None:
        self.queue = queue
        self._worker = worker
        self.signature = signature
        self.enqueue_options = {name: value for name, value in options.items() if name != "within"}
        self._within = options.get("within")

    def options(self, **options: Unpack[TemplateOptions]) -> "TaskTemplate[P, R]":
        """Takes the options of `Client.enqueue`. They replace earlier ones; headers are merged.

        With `within`, a connection, the task is enqueued only if its transaction commits.
        """
        merged = {**self.enqueue_options, "within": self._within}
        if options.keys() & {"delay", "due_time"}:
            merged.update(delay=None, due_time=None)
        merged.update(options)
        if headers := options.get("headers"):
            merged["headers"] = {**(self.enqueue_options.get("headers") or {}), **headers}
        return TaskTemplate(self._worker, self.queue, self.signature, merged)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]:
        """Store a call of the function; when this returns it is durable, or in the transaction."""
        payload = self.signature.encode_arguments(args, kwargs)
        client, connection = self._worker.client, self._within
        if isinstance(connection, PresentTransaction):
            connection = connection.find(self.queue, self._subject)
        calls = client if connection is None else client.within(connection)
        return self._handle_of(calls.enqueue(self.queue, payload, **self.enqueue_options))

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]:
        payload = self.signature.encode_arguments(args, kwargs)
        client, connection = self._worker.client.async_twin(), self._within
        if isinstance(connection, PresentTransaction):
            connection = await connection.find_async(self.queue, self._subject)
        calls = client if connection is None else client.within(connection)
        return self._handle_of(await calls.enqueue(self.queue, payload, **self.enqueue_options))

    def new_task(self, /, *args: P.args, **kwargs: P.kwargs) -> NewTask:
        """The call as a value, for `enqueue_many`, follow-ups and schedules."""
        return NewTask(
            self.queue, self.signature.encode_arguments(args, kwargs), **self.enqueue_options
        )

    def handle(self, key: str, *, group: str | None = None) -> TaskHandle[R]:
        """The handle of a task that was enqueued earlier, perhaps by another process."""
        group = (self.enqueue_options.get("group") or "") if group is None else group
        return TaskHandle(self._worker.client, self.signature, self.queue, key, group)

    @property
    def _subject(self) -> str:
        return self.enqueue_options.get("group") or self.enqueue_options.get("key") or ""

    def _handle_of(self, task: Enqueued | Written) -> TaskHandle[R]:
        if isinstance(task, Written):
            return OutboxHandle(self._worker.client, self.signature, task)
        names = task.queue, task.key, task.group
        return TaskHandle(self._worker.client, self.signature, *names, task.outcome)

    def __repr__(self) -> str:
        return f"<shardq task {self.queue!r}>"


class Wrapper(TaskTemplate[P, R]):
    __name__: str
    __qualname__: str
    # Those that the worker supplies, which are not in the payload.
    _leading_parameters = 0

    def __init__(
        self,
        worker: HasClient,
        queue: str,
        function: Callable[..., Any],
        options: Mapping[str, Any],
    ) -> None:
        self.__name__ = self.__qualname__ = queue
        update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        signature = Signature(function, self.__name__, self._leading_parameters)
        super().__init__(worker, queue, signature, options)
        self._function = function

    def __reduce__(self) -> str:
        """Pickled by name, as a function is."""
        return self.__qualname__


class TaskFunction(Wrapper[P, R]):
    """What `@worker.task` makes of a `def`. Calling it runs the function here and now."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result


class AsyncTaskFunction(Wrapper[P, R]):
    """What `@worker.task` makes of an `async def`."""

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = await self._function(*args, **kwargs)
        return result


def task_function(
    worker: HasClient, queue: str, function: Callable[..., Any], options: Mapping[str, Any]
) -> TaskFunction[..., Any] | AsyncTaskFunction[..., Any]:
    if is_async(function):
        return AsyncTaskFunction(worker, queue, function, options)
    return TaskFunction(worker, queue, function, options)


class TaskDecorator(Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> AsyncTaskFunction[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> TaskFunction[P, T]: ...
