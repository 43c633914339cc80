"""Pulling and settling by hand, for programs that have a loop of their own."""

import os
import socket
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Any, Literal, TypeAlias

from shardq._client.appends import store_all, unless_output_is_lost
from shardq._client.base import Base
from shardq._client.caller import Caller
from shardq._client.faces import iteration, operation
from shardq._codec import decoder_for
from shardq._model.messages import build, read
from shardq._model.outcomes import Fail, Retry, carrying_on, settlement_for, uncaught
from shardq._model.task import Task
from shardq._model.times import Span, to_duration
from shardq._transport.connection import Connection
from shardq._transport.gathering import BATCH_BYTES, BATCH_TASKS
from shardq._transport.splitting import in_parts, is_too_large
from shardq.errors import DecodeError, Error
from shardq.limits import MAX_BATCH
from shardq.protocol.reasons import Reason
from shardq.v1 import task_service_pb2 as api
from shardq.v1.task_pb2 import SETTLE_OUTCOME_REJECTED, Extend, Settlement, SettleResult

Settled: TypeAlias = Literal["applied", "stale", "cancelled", "rejected"]

_LONG_POLL_SECONDS = 20


class Consuming(Base):
    @iteration
    async def pull(
        self,
        *queues: str,
        max_tasks: int = 100,
        wait: Span | None = None,
        lease: Span | None = None,
        payload_type: Any = Any,
    ) -> AsyncGenerator[list[Task], None]:
        """Yield batches as tasks fall due, until none has come for `wait` (default: for ever).

        Pass each batch to `settle`. Nothing extends these leases for you.
        """
        decoder = decoder_for(payload_type)
        patience = to_duration(_LONG_POLL_SECONDS if wait is None else wait, "wait")
        request = build(
            api.PullRequest,
            queues=queues,
            max_tasks=max_tasks,
            wait=patience,
            lease=lease,
            worker=default_worker_name(),
        )
        while True:
            response = await self.caller.call(
                request, patience.total_seconds() + self.caller.timeout
            )
            if not response.tasks and wait is not None:
                return
            batch, undecodable = [], []
            for message in response.tasks:
                task = Task(message, decoder)
                try:
                    _ = task.payload
                except DecodeError as error:
                    undecodable.append(settlement_for(message.lease_token, uncaught(str(error))))
                else:
                    batch.append(task)
            await settle(self.caller, undecodable)
            if batch:
                yield batch

    @operation
    async def settle(self, tasks: Iterable[Task] | Mapping[Task, object]) -> list[Settled]:
        """Complete pulled tasks, or map each to what a handler would have returned or raised."""
        outcomes = tasks if isinstance(tasks, Mapping) else dict.fromkeys(tasks)
        await store_all(self.caller, outcomes)
        propagated = self.caller.propagated
        meant = [
            settlement_for(task.message.lease_token, carrying_on(propagated, task.message, outcome))
            for task, outcome in outcomes.items()
        ]
        sent = list(map(unless_output_is_lost, outcomes, meant))
        results = await settle_or_fail(self.caller, sent)
        return [
            read(result, "outcome") if one is other else "rejected"
            for result, one, other in zip(results, sent, meant, strict=True)
        ]

    @operation
    async def extend(self, tasks: Iterable[Task], lease: Span | None = None) -> list[Settled]:
        """Make pulled tasks' leases end `lease` from now (default: the length they came with)."""
        await store_all(self.caller, tasks := list(tasks))
        extensions = [extension(task, task.reported_progress, lease) for task in tasks]
        return [read(result, "outcome") for result in await settle(self.caller, extensions)]


async def settle(caller: Caller, settlements: Sequence[Settlement]) -> list[SettleResult]:
    """A settlement that is too large by itself is rejected, as an invalid one is."""
    results: list[SettleResult] = []
    async for _, answer in settle_in_parts(caller.connection(), settlements, caller.call):
        if is_too_large(answer):
            results.append(rejection(answer))
        elif isinstance(answer, Error):
            raise answer
        else:
            results += answer.results
    return results


async def settle_in_parts(
    connection: Connection,
    settlements: Sequence[Settlement],
    send: Callable[[api.SettleRequest], Awaitable[Any]],
    is_refusal: Callable[[object], bool] = is_too_large,
) -> AsyncIterator[tuple[Sequence[Settlement], Any]]:
    for batch in in_batches(settlements):
        async for answered in in_parts(connection, batch, _request_for, send, is_refusal):
            yield answered


def _request_for(settlements: Sequence[Settlement]) -> api.SettleRequest:
    return api.SettleRequest(settlements=settlements)


def rejection(refusal: Error) -> SettleResult:
    return SettleResult(outcome=SETTLE_OUTCOME_REJECTED, error=str(refusal), reason=refusal.reason)


async def settle_or_fail(caller: Caller, settlements: Sequence[Settlement]) -> list[SettleResult]:
    results = await settle(caller, settlements)
    await settle(caller, substitutes_for_rejected(settlements, results))
    return results


def default_worker_name() -> str:
    return f"{socket.gethostname()[:100]}:{os.getpid()}"


def extension(task: Task, progress: bytes | None, lease: Span | None = None) -> Settlement:
    extend = build(Extend, lease=lease, progress=progress)
    return Settlement(lease_token=task.message.lease_token, extend=extend)


def substitutes_for_rejected(
    settlements: Sequence[Settlement], results: Sequence[SettleResult]
) -> list[Settlement]:
    """A rejected settlement keeps its lease, so its task would hang until that lapsed."""
    return [
        settlement_for(settlement.lease_token, _outcome_of_rejected(settlement, result))
        for settlement, result in zip(settlements, results, strict=True)
        if result.outcome == SETTLE_OUTCOME_REJECTED
    ]


def _outcome_of_rejected(settlement: Settlement, result: SettleResult) -> Fail | Retry:
    if settlement.HasField("spawn") and result.reason == Reason.PAYLOAD_TOO_LARGE:
        # A replay repeats no step, and goes on by itself once max_payload has been raised.
        return Retry(f"the workflow's steps were refused: {result.error}")
    return Fail(f"the outcome was refused: {result.error}")


def in_batches(settlements: Sequence[Settlement]) -> Iterator[Sequence[Settlement]]:
    start = size = follow_ups = 0
    for index, settlement in enumerate(settlements):
        own_size, own_follow_ups = settlement.ByteSize(), len(settlement.complete.follow_ups)
        size += own_size
        follow_ups += own_follow_ups
        full = index - start == BATCH_TASKS or size > BATCH_BYTES or follow_ups > MAX_BATCH
        if full and index > start:
            yield settlements[start:index]
            start, size, follow_ups = index, own_size, own_follow_ups
    if settlements:
        yield settlements[start:]
