"""Replays unfinished runs against the code at hand. It starts nothing and stores nothing."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple

from shardq._client.clients import AsyncClient
from shardq._model.outcomes import Outcome
from shardq._model.running import running_tasks
from shardq._model.steps import StepFailed, WorkflowError
from shardq._model.task import Task, TaskState
from shardq._workflows.driver import Ended
from shardq._workflows.records import RecordReplaced
from shardq._workflows.replay import Replay, Unwind
from shardq._workflows.waits import SignalTimeout
from shardq._workflows.waker import Waker
from shardq.errors import Error, NotFound
from shardq.v1 import task_pb2 as api

_AT_ONCE = 16
# A listing is no snapshot, so a run that wakes meanwhile is looked for again among the pending.
_STATES: tuple[TaskState, ...] = ("pending", "leased", "parked", "dead", "pending", "leased")


class Verdict(NamedTuple):
    task: Task
    # Empty if the run can go on.
    problem: str


async def check_runs(
    wakers: Mapping[str, Waker], client: AsyncClient, tell: Callable[[Verdict], None]
) -> None:
    """`wakers` are by queue."""
    running: set[asyncio.Task[None]] = set()

    async def finish(until: int) -> None:
        while len(running) > until:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            running.difference_update(done)
            await asyncio.gather(*done)

    try:
        for queue, waker in wakers.items():
            seen: set[int] = set()
            for state in _STATES:
                async for task in client.list_tasks(queue, state=state):
                    if (name := hash((task.group, task.key))) not in seen:
                        seen.add(name)
                        await finish(until=_AT_ONCE - 1)
                        running.add(asyncio.create_task(_check(waker, task, client, tell)))
        await finish(until=0)
    finally:
        for each in running:
            each.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _check(
    waker: Waker, task: Task, client: AsyncClient, tell: Callable[[Verdict], None]
) -> None:
    message = task.message
    try:
        async with waker.records.use(message, client) as record:
            problem = await _problem_of(waker, message, Replay(record, message, is_check=True))
    except (NotFound, RecordReplaced):
        # It has ended since it was listed.
        return
    except (Outcome, WorkflowError) as error:
        problem = str(error)
    tell(Verdict(task, problem))


async def _problem_of(waker: Waker, message: api.Task, replay: Replay) -> str:
    task = Task(message, waker.signature.decode_arguments)
    running_tasks.set([task])
    try:
        stop = await waker.replay(task, replay)
    except Exception as fault:
        cause = fault.__cause__
        return _line(fault) + (f". It had raised {_line(cause)}" if cause else "")
    error = stop.error if isinstance(stop, Ended) else None
    is_expected = isinstance(error, Outcome | StepFailed | SignalTimeout | Unwind)
    # A dead run may have raised this under its own code too, and still matches its record.
    if error is None or is_expected or message.state == api.TASK_STATE_DEAD:
        return ""
    return f"it raises {_line(error)}"


def _line(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
