"""Enqueueing and publishing."""

import math
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Unpack

from shardq._client.base import Base
from shardq._client.faces import operation
from shardq._client.request_ids import new_request_id, stamp
from shardq._codec import decode, decoder_for
from shardq._model import propagation, tracing
from shardq._model.messages import build, words_of
from shardq._model.new_task import NewTask, TaskOptions, message_of, new_key, new_message
from shardq._model.task import Task, TaskState
from shardq._model.times import Span, positive_seconds
from shardq._transport.gathering import BATCH_BYTES, BATCH_TASKS
from shardq._transport.methods import renumber
from shardq._transport.splitting import in_parts, is_too_large
from shardq.errors import DeadlineExceeded, Error, InvalidArgument, Unavailable
from shardq.protocol.reasons import Reason
from shardq.v1 import task_pb2
from shardq.v1 import task_service_pb2 as api

_OUTCOMES = words_of(api.EnqueueOutcome.DESCRIPTOR)
_STATES = words_of(task_pb2.TaskState.DESCRIPTOR)


@dataclass(slots=True)
class Enqueued:
    """A task that is durable. `state` is that of the task that now has this key."""

    queue: str
    key: str
    group: str
    outcome: Literal["created", "duplicate", "replaced"]
    state: TaskState


@dataclass
class EnqueueCounts:
    created: int = 0
    duplicate: int = 0
    replaced: int = 0


class TaskFailed(Error):
    """The task of a `call` died or was cancelled."""

    reason: str = Reason.TASK_FAILED

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.task = task

    def __str__(self) -> str:
        task = self.task
        cause = f": {task.last_error or task.dead_reason}" if task.dead_reason else ""
        return f"task {task.key!r} in {task.queue} is {task.state}{cause}"


class Producing(Base):
    @operation
    async def enqueue(
        self, queue: str, payload: object = None, **options: Unpack[TaskOptions]
    ) -> Enqueued:
        """Store one task; when this returns it is durable. Concurrent calls share a request."""
        task, caller = new_message(queue, payload, options), self.caller
        key = task.key = task.key or new_key()
        task.request_id = task.request_id or new_request_id()
        if caller.propagated:
            propagation.stamp(caller.propagated, (task,))
        with tracing.sending("enqueue", queue, (task,)):
            try:
                result = await caller.gatherer().enqueue(task, caller.timeout)
            except (Unavailable, DeadlineExceeded) as error:
                error.add_note(f"It may be stored; send it again with key={key!r}.")
                raise
        return Enqueued(queue, key, task.group, _OUTCOMES[result.outcome], _STATES[result.state])

    @operation
    async def enqueue_many(
        self, tasks: Iterable[NewTask] | AsyncIterable[NewTask]
    ) -> EnqueueCounts:
        """Store any number of tasks, in order and in bounded memory.

        It is not atomic. An error has a note that says how many of the first tasks are stored.
        """
        counts, stored, in_doubt = EnqueueCounts(), 0, 0
        try:
            async for request in in_requests(tasks):
                batch = list(request.tasks)
                queues = {task.queue for task in batch}
                for task in batch:
                    if not task.key:
                        task.key = new_key()
                stamp(batch)
                propagation.stamp(self.caller.propagated, batch)
                with tracing.sending("enqueue", "" if len(queues) > 1 else min(queues), batch):
                    async for part, answer in self._enqueue_parts(request, batch):
                        if isinstance(answer, Error):
                            in_doubt = 0 if isinstance(answer, InvalidArgument) else len(part)
                            if (index := 0 if is_too_large(answer) else answer.index) is not None:
                                renumber(answer, stored + index)
                            raise answer
                        stored += len(part)
                        _count(answer, counts)
        except Exception as error:
            error.add_note(f"The first {stored} tasks are stored.")
            if in_doubt:
                error.add_note(
                    f"The next {in_doubt} may be; only those with keys are safe to send again."
                )
            raise
        return counts

    def _enqueue_parts(
        self, whole: api.EnqueueRequest, batch: Sequence[task_pb2.NewTask]
    ) -> AsyncIterator[tuple[Sequence[task_pb2.NewTask], Any]]:
        def request_for(part: Sequence[task_pb2.NewTask]) -> api.EnqueueRequest:
            return whole if part is batch else api.EnqueueRequest(tasks=part)

        return in_parts(self.caller.connection(), batch, request_for, self.caller.call)

    @operation
    async def publish(
        self,
        topic: str,
        payload: object = None,
        *,
        allow_unrouted: bool = False,
        **options: Unpack[TaskOptions],
    ) -> list[str]:
        """Enqueue a copy in every queue whose `topics` match. Returns those queues."""
        task = new_message("", payload, options)
        task.key = task.key or new_key()
        propagation.stamp(self.caller.propagated, (task,))
        with tracing.sending("publish", topic, (task,)):
            request = build(
                api.PublishRequest, topic=topic, tasks=[task], allow_unrouted=allow_unrouted
            )
            return list((await self.caller.call(request)).queues)

    @operation
    async def call(
        self,
        queue: str,
        payload: object = None,
        *,
        timeout: Span | None = None,
        result_type: Any = Any,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Enqueue a task and return its result, or raise TaskFailed or DeadlineExceeded.

        Unless the options say otherwise, it gets one attempt, which must start within `timeout`.
        A repeat with the same `key` returns the same result.
        """
        seconds = self.caller.timeout if timeout is None else positive_seconds(timeout, "timeout")
        expiry = None if seconds == math.inf else datetime.now(UTC) + timedelta(seconds=seconds)
        task = new_message(queue, payload, {"max_attempts": 1, "expire_time": expiry, **options})
        task.key = task.key or new_key()
        propagation.stamp(self.caller.propagated, (task,))
        late = DeadlineExceeded(f"task {task.key!r} in {queue} did not end within {seconds:g} s")
        try:
            with tracing.sending("call", queue, (task,)):
                ended = Task((await self.caller.call(api.CallRequest(task=task), seconds)).task)
        except DeadlineExceeded:
            raise late from None
        if ended.dead_reason == "expired":
            raise late
        if ended.state != "done":
            raise TaskFailed(ended)
        return decode(ended.raw_result, "the result", decoder_for(result_type))


def _count(response: api.EnqueueResponse, counts: EnqueueCounts) -> None:
    outcomes = [result.outcome for result in response.results]
    counts.created += outcomes.count(api.ENQUEUE_OUTCOME_CREATED)
    counts.duplicate += outcomes.count(api.ENQUEUE_OUTCOME_DUPLICATE)
    counts.replaced += outcomes.count(api.ENQUEUE_OUTCOME_REPLACED)


async def in_requests(
    tasks: Iterable[NewTask] | AsyncIterable[NewTask],
) -> AsyncIterator[api.EnqueueRequest]:
    batch, size = [], 0
    async for task in tasks if isinstance(tasks, AsyncIterable) else _one_by_one(tasks):
        message = message_of(task)
        batch.append(message)
        size += message.ByteSize()
        if len(batch) >= BATCH_TASKS or size >= BATCH_BYTES:
            yield api.EnqueueRequest(tasks=batch)
            batch, size = [], 0
    if batch:
        yield api.EnqueueRequest(tasks=batch)


async def _one_by_one(tasks: Iterable[NewTask]) -> AsyncIterator[NewTask]:
    for task in tasks:
        yield task
