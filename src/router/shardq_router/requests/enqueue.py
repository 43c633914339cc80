"""Enqueue: validate everything, scatter, and answer in request order."""

import asyncio
from collections import deque
from collections.abc import Callable

from grpc import StatusCode

from shardq.protocol.reasons import Reason
from shardq.v1 import task_service_pb2 as api
from shardq.v1.task_pb2 import TaskState
from shardq_cluster.errors import ApiError, WrongState
from shardq_cluster.format.identity import names_of
from shardq_cluster.link.outcomes import BEING_DELETED, FULL, OF_OTHER_TENANT, enqueued
from shardq_cluster.link.shard_client import Build, ShardClient
from shardq_cluster.v1.link_pb2 import Reply
from shardq_router.intake.load import Load
from shardq_router.intake.stream import CallStream
from shardq_router.requests.batches import Batch, batch_of

QUOTA_LAG_SECONDS = 0.25
_STREAM_REQUESTS = 256
_STREAM_BYTES = 16 << 20


def _encoded(**result: object) -> bytes:
    """One result as a whole response. Responses that are joined merge into one."""
    return api.EnqueueResponse(results=[result]).SerializeToString()  # type: ignore[list-item]


def _rejected(reason: str, message: str) -> bytes:
    return _encoded(
        outcome=api.ENQUEUE_OUTCOME_REJECTED,
        reason=reason,
        error=message,
        retryable=reason == Reason.UNAVAILABLE,
    )


_RESULTS = {
    enqueued(outcome, state): _encoded(outcome=outcome, state=state)
    for outcome in api.EnqueueOutcome.values()
    for state in TaskState.values()
}


async def scatter_tasks(
    shards: ShardClient,
    batch: Batch,
    build: Build,
    on_reply: Callable[[Reply], None] | None = None,
) -> bytearray:
    outcomes = await shards.scatter(batch.identities, build, sizes=batch.sizes, on_reply=on_reply)
    if FULL in outcomes:
        # The quota's home may not have heard yet of tasks that had left before this call.
        await asyncio.sleep(QUOTA_LAG_SECONDS)
        full = [index for index, outcome in enumerate(outcomes) if outcome == FULL]
        second = await shards.scatter(
            [batch.identities[index] for index in full],
            lambda some: build([full[index] for index in some]),
            sizes=[batch.sizes[index] for index in full],
        )
        for index, outcome in zip(full, second, strict=True):
            outcomes[index] = outcome
    return outcomes


async def enqueue(shards: ShardClient, batch: Batch) -> bytes:
    """Returns the serialized response."""
    outcomes = await scatter_tasks(shards, batch, batch.request_for)
    results = [_RESULTS.get(outcome, b"") for outcome in outcomes]
    if not all(results):
        for index in [index for index, result in enumerate(results) if not result]:
            error = refusal(shards, batch.identities[index], outcomes[index], index)
            if not batch.allow_partial:
                raise error
            results[index] = _rejected(error.reason, str(error))
    for index, key in batch.generated.items():
        response = api.EnqueueResponse.FromString(results[index])
        response.results[0].key = key
        results[index] = response.SerializeToString()
    for index, mistake in batch.rejected.items():
        results.insert(index, _rejected(mistake.reason, str(mistake)))
    return b"".join(results)


def refusal(
    shards: ShardClient, identity: bytes, outcome: int, index: int | None = None
) -> ApiError:
    queue = f"the queue {names_of(identity)[0] or 'of this topic'}"
    if outcome == FULL:
        message = f"{queue} is at its max_pending"
        error = ApiError(StatusCode.RESOURCE_EXHAUSTED, message, Reason.QUEUE_FULL)
    elif outcome == BEING_DELETED:
        message = f"{queue} is being deleted; try again when that is done"
        error = WrongState(message, Reason.QUEUE_BEING_DELETED)
    elif outcome == OF_OTHER_TENANT:
        message = f"another tenant's task in {queue} has this key; put the tenant into the key"
        error = WrongState(message, Reason.KEY_OF_OTHER_TENANT)
    else:
        error = shards.unreachable(identity)
    error.index = index
    return error


class EnqueuePipeline:
    """One EnqueueStream call. Requests overlap, unless they share an identity or a group."""

    def __init__(self, shards: ShardClient, load: Load) -> None:
        self._shards = shards
        self._load = load
        self._running: deque[tuple[asyncio.Task[bytes], set[bytes], int]] = deque()
        self._latest: dict[bytes, asyncio.Task[bytes]] = {}
        self._held = 0
        self._started = asyncio.Event()
        self._answered = asyncio.Event()

    async def serve(self, stream: CallStream[api.EnqueueStreamRequest]) -> None:
        reading = asyncio.create_task(self._read(stream), name="read an EnqueueStream")
        reading.add_done_callback(lambda _: self._started.set())
        try:
            while self._running or not reading.done():
                if self._running:
                    await stream.write(await self._running[0][0])
                    self._retire()
                else:
                    self._started.clear()
                    await self._started.wait()
            # A bad request ends the stream only after the answers to those before it.
            reading.result()
        finally:
            tasks = [reading, *(task for task, _, _ in self._running)]
            for task in tasks:
                task.cancel()
            self._load.release(self._held)
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self, stream: CallStream[api.EnqueueStreamRequest]) -> None:
        while (request := await stream.read()) is not None:
            batch = batch_of(request, self._shards.topology.max_payloads)
            weight = self._load.admit(sum(batch.sizes))
            self._held += weight
            names = batch.names()
            earlier = {self._latest[name] for name in names & self._latest.keys()}
            task = asyncio.create_task(self._enqueue(batch, earlier), name="enqueue a batch")
            self._latest.update(dict.fromkeys(names, task))
            self._running.append((task, names, weight))
            self._started.set()
            while len(self._running) >= _STREAM_REQUESTS or self._held > _STREAM_BYTES:
                self._answered.clear()
                await self._answered.wait()

    async def _enqueue(self, batch: Batch, earlier: set[asyncio.Task[bytes]]) -> bytes:
        while earlier:
            await earlier.pop()
        return await enqueue(self._shards, batch)

    def _retire(self) -> None:
        task, names, weight = self._running.popleft()
        for name in names:
            if self._latest[name] is task:
                del self._latest[name]
        self._held -= weight
        self._load.release(weight)
        self._answered.set()
