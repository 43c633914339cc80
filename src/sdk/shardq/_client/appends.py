"""Sending what tasks have emitted, and what a refusal of it does to their settlements."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any

from shardq import errors
from shardq._client.caller import Caller
from shardq._model.outcomes import Retry, settlement_for, uncaught
from shardq._model.output import refusal_of_output
from shardq._model.task import Task
from shardq._transport.connection import Connection
from shardq._transport.splitting import in_parts
from shardq.limits import MAX_BATCH
from shardq.protocol.reasons import Reason
from shardq.v1 import task_pb2 as api
from shardq.v1.task_service_pb2 import AppendOutputRequest, OutputAppend

Send = Callable[[AppendOutputRequest], Awaitable[Any]]
_Batch = Sequence[tuple[Task, OutputAppend]]

# Half of what nginx allows a request.
_REQUEST_BYTES = 512 << 10
_REFUSALS = (errors.InvalidArgument, errors.PermissionDenied, errors.FailedPrecondition)
_log = logging.getLogger("shardq.worker")


def has_unstored(task: Task) -> bool:
    return task.has_emitted and bool(task.emitted.unstored)


async def store_all(caller: Caller, tasks: Iterable[Task]) -> None:
    """Returns once the cluster has answered for all that these tasks have emitted."""

    async def send(request: AppendOutputRequest) -> Any:
        request.allow_partial = False
        return await caller.call(request)

    while tasks := list(filter(has_unstored, tasks)):
        for error in (await append_once(caller.connection(), tasks, send)).values():
            raise error


async def append_once(
    connection: Connection, tasks: Iterable[Task], send: Send
) -> dict[Task, errors.Error]:
    """Sends each task's next items. Returns the tasks that must send them again, with the cause."""
    unanswered = {}
    for batch in _in_batches(tasks):
        async for part, answer in in_parts(connection, batch, _request_for, send):
            if isinstance(answer, _REFUSALS):
                for task, _ in part:
                    task.emitted.close((answer.reason, str(answer)))
            elif isinstance(answer, errors.Error):
                unanswered.update({task: answer for task, _ in part})
            else:
                for (task, append), result in zip(part, answer.results, strict=True):
                    if result.outcome == api.SETTLE_OUTCOME_APPLIED:
                        task.emitted.note_stored(append)
                    elif result.reason == Reason.UNAVAILABLE:
                        unanswered[task] = errors.Unavailable(result.error)
                    else:
                        _give_up(task, result)
    return unanswered


def _give_up(task: Task, result: api.SettleResult) -> None:
    if result.outcome == api.SETTLE_OUTCOME_CANCELLED:
        task.cancelled = True
    elif result.outcome == api.SETTLE_OUTCOME_STALE:
        task.lease_lost = True
        if has_unstored(task):
            _log.warning("task %r in %s emitted after its lease had ended", task.key, task.queue)
    is_refused = result.outcome == api.SETTLE_OUTCOME_REJECTED
    task.emitted.close((result.reason, result.error) if is_refused else None)


def _in_batches(tasks: Iterable[Task]) -> Iterator[_Batch]:
    batch: list[tuple[Task, OutputAppend]] = []
    size = count = 0
    for task in tasks:
        append = task.emitted.next_append(task.message.lease_token)
        own_size, own_count = append.ByteSize(), len(append.values) or 1
        if batch and (size + own_size > _REQUEST_BYTES or count + own_count > MAX_BATCH):
            yield batch
            batch, size, count = [], 0, 0
        batch.append((task, append))
        size, count = size + own_size, count + own_count
    yield batch


def _request_for(batch: _Batch) -> AppendOutputRequest:
    return AppendOutputRequest(appends=[append for _, append in batch], allow_partial=True)


def unless_output_is_lost(task: Task, settlement: api.Settlement) -> api.Settlement:
    """A task does not succeed without items that its handler believes to be stored."""
    if not task.has_emitted or not task.emitted.refusal or task.emitted.has_raised:
        return settlement
    if settlement.WhichOneof("action") in ("fail", "release"):
        return settlement
    error = refusal_of_output(*task.emitted.refusal)
    outcome = Retry(str(error)) if error.reason == Reason.UPGRADE_NEEDED else uncaught(str(error))
    return settlement_for(settlement.lease_token, outcome)
