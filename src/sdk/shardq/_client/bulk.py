"""Repairs by filter, which go on in the background as operations."""

import math
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Unpack

from google.protobuf.message import Message

from shardq._client.base import Base
from shardq._client.faces import iteration, operation
from shardq._client.tasks import TaskFilter
from shardq._model.messages import build, to_record
from shardq._model.task import Task
from shardq._model.times import Span, positive_seconds
from shardq._transport.connection import pause_after
from shardq.errors import DeadlineExceeded, InvalidArgument
from shardq.v1 import admin_service_pb2 as api

# For these an empty text selects the tasks that have none.
_EMPTY_MEANS_NONE = ("group", "error_line", "error_kind")
_NO_STEPS = "is_step", False


class BulkOptions(TaskFilter, total=False):
    all: bool
    dry_run: bool
    rate: float | None


@dataclass(frozen=True)
class Operation:
    id: str
    kind: Literal["retry", "cancel", "delete", "delete_queue"]
    state: Literal["running", "done", "stopped"]
    dry_run: bool
    matched: int
    changed: int
    waiting_for: str
    create_time: datetime
    finish_time: datetime | None
    # Once it is done: how many it has left as they were, by cause, such as "newer".
    left: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ErrorGroup:
    error: str
    count: int
    example: Task
    permanent: int = 0


class Bulk(Base):
    @operation
    async def retry_tasks(self, queue: str = "", **options: Unpack[BulkOptions]) -> Operation:
        """Make matching tasks due now: redrive dead ones (the default), or replay done ones."""
        return await self._start(api.RetryTasksRequest, queue, options)

    @operation
    async def cancel_tasks(self, queue: str = "", **options: Unpack[BulkOptions]) -> Operation:
        """Cancel matching tasks. With no filter it needs `all=True`."""
        return await self._start(api.CancelTasksRequest, queue, options)

    @operation
    async def delete_tasks(self, queue: str = "", **options: Unpack[BulkOptions]) -> Operation:
        """Erase matching tasks in any state. With no filter it needs `all=True`."""
        return await self._start(api.DeleteTasksRequest, queue, options)

    @operation
    async def delete_queue(self, name: str) -> Operation:
        """Erase a queue with its settings and tasks."""
        return await self._operation(build(api.DeleteQueueRequest, name=name))

    @operation
    async def get_operation(self, id: str) -> Operation:
        """Read an operation's progress."""
        return await self._operation(build(api.GetOperationRequest, id=id))

    @operation
    async def confirm_operation(self, id: str, *, rate: float | None = None) -> Operation:
        """Do what a dry run has counted, once, and to no task that came after the count."""
        return await self._operation(build(api.ConfirmOperationRequest, id=id, rate=rate))

    @operation
    async def stop_operation(self, id: str) -> Operation:
        """Stop an operation. What it has changed stays changed."""
        return await self._operation(build(api.StopOperationRequest, id=id))

    @operation
    async def wait_operation(self, id: str, *, timeout: Span | None = None) -> Operation:
        """Return an operation once it is done or stopped. By default this waits for ever."""
        seconds = math.inf if timeout is None else positive_seconds(timeout, "timeout")
        deadline, looks = time.monotonic() + seconds, 0
        request = build(api.GetOperationRequest, id=id)
        while (seen := await self._operation(request)).state == "running":
            if (left := deadline - time.monotonic()) <= 0:
                raise DeadlineExceeded(f"operation {id} is still running after {seconds:g} s")
            await self.caller.runtime.sleep(min(pause_after(looks), left))
            looks += 1
        return seen

    @iteration
    async def list_operations(self) -> AsyncGenerator[Operation, None]:
        """Yield operations, newest first."""
        async for page in self.caller.pages(api.ListOperationsRequest()):
            for each in page.operations:
                yield to_record(Operation, each)

    @operation
    async def summarize_errors(
        self, queue: str = "", *, by_kind: bool = False, **matching: Unpack[TaskFilter]
    ) -> list[ErrorGroup]:
        """Group a sample of matching tasks (default: dead ones) by error, the commonest first.

        A group's `error` selects exactly its tasks as a filter's `error_line`. With `by_kind`,
        ids, numbers and URLs make no difference, and it is a filter's `error_kind`.
        """
        wanted = build(api.TaskFilter, queue=queue, **matching)
        request = api.SummarizeErrorsRequest(filter=wanted, by_kind=by_kind)
        response = await self.caller.call(request)
        return [
            ErrorGroup(each.error, each.count, Task(each.example), each.permanent)
            for each in response.groups
        ]

    async def _start(
        self, kind: type[Message], queue: str, options: Mapping[str, Any]
    ) -> Operation:
        matching = dict(options)
        manner = {name: matching.pop(name, None) for name in ("all", "dry_run", "rate")}
        for name, value in matching.items():
            # A variable that happens to be empty must not widen what is deleted.
            means_none = (value == "" and name in _EMPTY_MEANS_NONE) or (name, value) == _NO_STEPS
            if not (value or means_none):
                raise InvalidArgument(f"{name} is {value!r}; leave it out to match every task")
        wanted = build(api.TaskFilter, queue=queue, **matching)
        return await self._operation(build(kind, filter=wanted, **manner))

    async def _operation(self, request: Message) -> Operation:
        return to_record(Operation, (await self.caller.call(request)).operation)
