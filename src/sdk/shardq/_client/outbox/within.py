"""What `client.within(connection)` gives."""

from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Unpack

from shardq._client.caller import Caller
from shardq._client.faces import AsyncFace, BlockingFace, operation
from shardq._client.outbox.calls import InvalidCall, OutboxRequest, calls_of
from shardq._client.outbox.connections import driver_for
from shardq._client.producing import in_requests
from shardq._codec import encode
from shardq._model import propagation, tracing
from shardq._model.messages import build
from shardq._model.new_task import NewTask, TaskOptions, new_key, new_message
from shardq._model.times import Span
from shardq._transport.methods import renumber
from shardq.v1 import task_service_pb2 as api
from shardq.v1.task_pb2 import ON_CONFLICT_KEEP


@dataclass(frozen=True, slots=True)
class Written:
    """Names a task that will be enqueued if the transaction commits."""

    queue: str
    key: str
    group: str
    # Set if the call may change a task that exists. The cluster can say when it has had this id.
    request_id: str = field(default="", repr=False, compare=False)
    # Set if the caller chose the key, so that another tenant's task may have it.
    tenant: str = field(default="", repr=False, compare=False)


class _Calls:
    def __init__(self, caller: Caller, connection: Any) -> None:
        self._driver = driver_for(connection, awaited=isinstance(self, AsyncFace))
        self._propagated = caller.propagated

    async def _write(self, request: OutboxRequest) -> None:
        if isinstance(request, api.EnqueueRequest | api.PublishRequest):
            propagation.stamp(self._propagated, request.tasks)
        if isinstance(self, AsyncFace):
            await self._driver.write_async(calls_of(request))
        else:
            self._driver.write(calls_of(request))

    @operation
    async def enqueue(
        self, queue: str, payload: object = None, **options: Unpack[TaskOptions]
    ) -> Written:
        """As `Client.enqueue`. A `delay` counts from now, and not from the commit."""
        task = new_message(queue, payload, options)
        request_id, tenant = "", task.tenant if task.key else ""
        if task.key and task.on_conflict > ON_CONFLICT_KEEP:
            request_id = task.request_id = task.request_id or new_key()
        task.key = task.key or new_key()
        with tracing.sending("enqueue", queue, (task,)):
            await self._write(api.EnqueueRequest(tasks=[task]))
        return Written(task.queue, task.key, task.group, request_id, tenant)

    @operation
    async def enqueue_many(self, tasks: Iterable[NewTask] | AsyncIterable[NewTask]) -> int:
        """Write any number of tasks, in order and in bounded memory. Returns how many."""
        written = 0
        try:
            async for request in in_requests(tasks):
                for task in request.tasks:
                    task.key = task.key or new_key()
                with tracing.sending("enqueue", "", request.tasks):
                    try:
                        await self._write(request)
                    except InvalidCall as error:
                        error.problem = str(error)
                        renumber(error, written + error.index)
                        raise
                written += len(request.tasks)
        except Exception as error:
            error.add_note(f"The first {written} tasks are written in the transaction.")
            raise
        return written

    @operation
    async def publish(
        self,
        topic: str,
        payload: object = None,
        *,
        allow_unrouted: bool = False,
        **options: Unpack[TaskOptions],
    ) -> str:
        """As `Client.publish`, to the queues that match when it is relayed. Returns the key."""
        task = new_message("", payload, options)
        task.key = task.key or new_key()
        with tracing.sending("publish", topic, (task,)):
            await self._write(
                build(api.PublishRequest, topic=topic, tasks=[task], allow_unrouted=allow_unrouted)
            )
        return task.key

    @operation
    async def cancel(self, queue: str, key: str, *, group: str = "") -> None:
        """As `Client.cancel`. It is dropped if it finds no task."""
        await self._write(build(api.CancelRequest, queue=queue, key=key, group=group))

    @operation
    async def reschedule(
        self,
        queue: str,
        key: str,
        *,
        group: str = "",
        delay: Span | None = None,
        due_time: datetime | None = None,
    ) -> None:
        """As `Client.reschedule`. It is dropped if it finds no task."""
        names = {"queue": queue, "key": key, "group": group}
        await self._write(build(api.RescheduleRequest, **names, delay=delay, due_time=due_time))

    @operation
    async def signal(
        self,
        queue: str,
        key: str,
        data: object = None,
        *,
        group: str = "",
        error: str = "",
        name: str = "",
    ) -> None:
        """As `Client.signal`. It is dropped if it finds no task."""
        names = {"queue": queue, "key": key, "group": group}
        encoded = encode(data, "the signal's data")
        await self._write(build(api.SignalRequest, **names, data=encoded, error=error, name=name))


class Within(_Calls, BlockingFace):
    """Calls that take effect if and only if the connection's transaction commits."""


class AsyncWithin(_Calls, AsyncFace):
    """`Within` for an async connection."""
