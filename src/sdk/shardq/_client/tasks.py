"""Reading and changing tasks by key."""

from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import TypedDict, Unpack

from shardq._client.base import Base
from shardq._client.faces import iteration, operation
from shardq._codec import encode
from shardq._model.messages import build
from shardq._model.steps import FlowStep, forgotten_by_reset, step_from
from shardq._model.task import Task, TaskState
from shardq._model.times import Span
from shardq.protocol.step_names import in_order
from shardq.v1 import admin_service_pb2 as admin
from shardq.v1 import task_pb2
from shardq.v1 import task_service_pb2 as api


class TaskFilter(TypedDict, total=False):
    state: TaskState | None
    key: str | None
    key_prefix: str | None
    group: str | None
    tenant: str | None
    headers: Mapping[str, str] | None
    error_text: str | None
    error_line: str | None
    error_kind: str | None
    start_time: datetime | None
    end_time: datetime | None
    worker: str | None
    is_step: bool | None


class Tasks(Base):
    @operation
    async def get(self, queue: str, key: str, *, group: str = "") -> Task:
        """Read a task, or raise NotFound."""
        request = build(api.GetTaskRequest, queue=queue, key=key, group=group)
        return Task((await self.caller.call(request)).task)

    @operation
    async def reschedule(
        self,
        queue: str,
        key: str,
        *,
        group: str = "",
        delay: Span | None = None,
        due_time: datetime | None = None,
        expect: Task | None = None,
        request_id: str = "",
    ) -> Task:
        """Move a pending task either way (default: to now), or revive a dead or cancelled one.

        With `expect`, a task that has changed since that was read raises FailedPrecondition.
        Calls for one task that share a `request_id` apply once. By default each has its own.
        """
        request = build(
            api.RescheduleRequest,
            queue=queue,
            key=key,
            group=group,
            delay=delay,
            due_time=due_time,
            expect=_expected(expect),
            request_id=request_id,
        )
        return Task((await self.caller.call(request)).task)

    @operation
    async def cancel(
        self,
        queue: str,
        key: str,
        *,
        group: str = "",
        expect: Task | None = None,
        request_id: str = "",
    ) -> Task:
        """Cancel a task. If it comes back "done", this was too late. See also `reschedule`."""
        request = build(
            api.CancelRequest,
            queue=queue,
            key=key,
            group=group,
            expect=_expected(expect),
            request_id=request_id,
        )
        return Task((await self.caller.call(request)).task)

    @operation
    async def wait(
        self, queue: str, key: str, *, group: str = "", timeout: Span | None = None
    ) -> Task:
        """Return a task once it is done, dead or cancelled. By default this waits for ever."""
        request = build(api.AwaitRequest, queue=queue, key=key, group=group)
        return Task((await self.caller.wait(request, timeout)).task)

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
        expect: Task | None = None,
        request_id: str = "",
    ) -> Task:
        """Wake a parked task, or store the signal for its next `Park`.

        With a `name` it is for a workflow's `flow.signal`, and is kept in order until it is taken.
        `expect` and `request_id`: see `reschedule`.
        """
        encoded = encode(data, "the signal's data")
        request = build(
            api.SignalRequest,
            queue=queue,
            key=key,
            group=group,
            data=encoded,
            error=error,
            name=name,
            expect=_expected(expect),
            request_id=request_id,
        )
        return Task((await self.caller.call(request)).task)

    @operation
    async def list_steps(
        self, queue: str, key: str, *, group: str = "", include_results: bool = True
    ) -> list[FlowStep]:
        """A workflow's steps and signals, in the order in which they were added."""
        return list(map(step_from, await self._steps(queue, key, group, include_results)))

    @operation
    async def reset(
        self,
        queue: str,
        key: str,
        *,
        to_step: str,
        group: str = "",
        dry_run: bool = False,
        expect: Task | None = None,
        request_id: str = "",
    ) -> list[FlowStep]:
        """Make a workflow forget a step and all later ones, and go on from there.

        Returns those steps as they were, without results: they may run again, under new ids. The
        open ones are cancelled. With `dry_run` nothing changes. See also `reschedule`.
        """
        request = build(
            api.ResetWorkflowRequest,
            queue=queue,
            key=key,
            group=group,
            to_step=to_step,
            expect=_expected(expect),
            request_id=request_id,
        )
        forgotten = forgotten_by_reset(await self._steps(queue, key, group, False), request.to_step)
        if not dry_run:
            await self.caller.call(request)
        return list(map(step_from, forgotten))

    async def _steps(
        self, queue: str, key: str, group: str, include_results: bool
    ) -> list[task_pb2.FlowStep]:
        request = build(
            api.ListStepsRequest, queue=queue, key=key, group=group, include_results=include_results
        )
        return in_order([step async for page in self.caller.pages(request) for step in page.steps])

    @iteration
    async def list_tasks(
        self, queue: str = "", *, include_payloads: bool = True, **matching: Unpack[TaskFilter]
    ) -> AsyncGenerator[Task, None]:
        """Yield the tasks that match, from one queue or from all. It is not a snapshot."""
        wanted = build(admin.TaskFilter, queue=queue, **matching)
        request = admin.ListTasksRequest(filter=wanted, include_payloads=include_payloads)
        async for page in self.caller.pages(request):
            for message in page.tasks:
                yield Task(message)


def _expected(task: Task | None) -> api.ExpectedTask | None:
    if task is None:
        return None
    seen = task.message
    return api.ExpectedTask(
        id=seen.id,
        state=seen.state,
        attempt=seen.attempt,
        due_time=seen.due_time,
        flow_steps=seen.flow.steps,
    )
