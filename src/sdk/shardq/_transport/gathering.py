"""Single enqueues that are made at the same time travel as one request."""

import math
import threading
import time
from collections import deque

from shardq import errors
from shardq._transport.connection import Connection
from shardq._transport.methods import renumber
from shardq._transport.runtimes import Latch
from shardq._transport.splitting import in_parts
from shardq.limits import MAX_PAYLOAD_BYTES
from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import (
    ENQUEUE_OUTCOME_REJECTED,
    EnqueueRequest,
    EnqueueResponse,
    EnqueueResult,
)

BATCH_TASKS = 2000
BATCH_BYTES = 4 << 20
BATCHES_IN_FLIGHT = 2
# A request that waits for a shard that is down holds up the next for no longer than this.
STRAGGLER_SECONDS = 0.05
# For a large task, behind earlier ones, if its call has no time-out to speak of.
_MOST_WAIT_SECONDS = 600


class _Batch:
    def __init__(self, answered: Latch) -> None:
        self.tasks: list[NewTask] = []
        self.size = 0
        self.seconds = math.inf
        self.results: list[EnqueueResult | None] = []
        self.answered = answered


class Gatherer:
    """A thread that finds no other sends its task itself. Otherwise the first caller into a batch
    sends that, at once unless earlier ones are still in flight."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._runtime = connection.runtime
        self._lock = threading.Lock()
        # An entry for each call in progress. Unlike a number, a list changes atomically.
        self._callers: list[None] = []
        self._open: _Batch | None = None
        self._recent: deque[Latch] = deque(maxlen=BATCHES_IN_FLIGHT)
        self._recent_large: deque[Latch] = deque(maxlen=BATCHES_IN_FLIGHT)

    async def enqueue(self, task: NewTask, seconds: float) -> EnqueueResult:
        """The task must have a key, as it may be sent more than once."""
        deadline, size = time.monotonic() + seconds, task.ByteSize()
        if size > MAX_PAYLOAD_BYTES:
            return await self._send_large(task, deadline)
        is_alone = not (self._callers or self._runtime.callers_start_together)
        self._callers.append(None)
        result: EnqueueResult | None
        try:
            if is_alone:
                # As in a batch, half the time is kept for further tries.
                request = EnqueueRequest(tasks=[task], allow_partial=True)
                result = (await self.connection.attempt(request, seconds / 2)).results[0]
            else:
                result = await self._try_with_others(task, size, seconds)
        except errors.Error:
            result = None
        finally:
            self._callers.pop()
        if result and result.outcome != ENQUEUE_OUTCOME_REJECTED:
            return result
        # Alone it gets a status of its own, and its retries hold up nobody else.
        return await self._send_alone(task, deadline)

    async def _send_large(self, task: NewTask, deadline: float) -> EnqueueResult:
        """No small task waits for it. Only a few go at once, since more would fill the router."""
        answered = self._runtime.latch()
        with self._lock:
            is_busy = len(self._recent_large) == BATCHES_IN_FLIGHT
            ahead = self._recent_large[0] if is_busy else None
            self._recent_large.append(answered)
        try:
            if ahead:
                patience = min((deadline - time.monotonic()) / 2, _MOST_WAIT_SECONDS)
                await self._runtime.wait(ahead, patience)
            return await self._send_alone(task, deadline)
        finally:
            answered.set()

    async def _send_alone(self, task: NewTask, deadline: float) -> EnqueueResult:
        request = EnqueueRequest(tasks=[task])
        try:
            response: EnqueueResponse = await self.connection.call(
                request, deadline - time.monotonic()
            )
        except errors.Error as error:
            renumber(error, None)
            raise
        return response.results[0]

    async def _try_with_others(
        self, task: NewTask, size: int, seconds: float
    ) -> EnqueueResult | None:
        """None if the request failed as a whole, which may be another task's fault."""
        with self._lock:
            batch = self._open
            if not batch or len(batch.tasks) >= BATCH_TASKS or batch.size >= BATCH_BYTES:
                batch = self._open = _Batch(self._runtime.latch())
            index = len(batch.tasks)
            batch.tasks.append(task)
            batch.size += size
            if seconds < batch.seconds:
                batch.seconds = seconds
        if index == 0:
            await self._runtime.shielded(self._send(batch))
        await self._runtime.wait(batch.answered)
        return batch.results[index] if index < len(batch.results) else None

    async def _send(self, batch: _Batch) -> None:
        try:
            try:
                if len(self._recent) == BATCHES_IN_FLIGHT and not self._recent[0].is_set():
                    await self._runtime.wait(self._recent[0], STRAGGLER_SECONDS)
            finally:
                self._seal(batch)
            # Half the time is kept for each caller's own tries.
            deadline = time.monotonic() + batch.seconds / 2
            async for part, answer in in_parts(
                self.connection,
                batch.tasks,
                lambda part: EnqueueRequest(tasks=part, allow_partial=True),
                lambda request: self.connection.attempt(request, deadline - time.monotonic()),
            ):
                failed = isinstance(answer, errors.Error)
                batch.results += [None] * len(part) if failed else answer.results
        finally:
            batch.answered.set()

    def _seal(self, batch: _Batch) -> None:
        with self._lock:
            self._recent.append(batch.answered)
            if self._open is batch:
                self._open = None
