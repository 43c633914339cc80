"""Bounds the memory that requests in progress hold, and returns it after a burst."""

import asyncio

from grpc import StatusCode

from shardq.protocol.reasons import Reason
from shardq_cluster.errors import ApiError
from shardq_cluster.link.large_requests import LARGE_BYTES
from shardq_cluster.process.memory import resident_bytes, return_free_memory

_LIMIT_BYTES = 512 << 20
# A request is held as bytes, as a message and as the parts sent to shards.
_COPIES = 3
_CALL_BYTES = 4 << 10
# Less than this is not worth a collection.
_SLACK_BYTES = 32 << 20


class Overloaded(ApiError):
    def __init__(self) -> None:
        super().__init__(
            StatusCode.RESOURCE_EXHAUSTED,
            "the router is overloaded; slow down and try again",
            Reason.OVERLOADED,
        )


class Load:
    def __init__(self) -> None:
        self.held = 0
        # Several requests are on their way in, of sizes that are not known yet.
        self.uploading = False
        # What the process was last found to need with no burst going on.
        self._calm_bytes = resident_bytes()

    def admit(self, size: int, *, draining: bool = False, after: int = 0) -> int:
        """Returns what to `release`. Calls that drain the cluster are the last to be refused, and
        large ones leave room for small ones. A part of a request comes `after` some bytes."""
        weight = _COPIES * size + _CALL_BYTES
        if after + size > LARGE_BYTES:
            share = 0.95 if draining else 0.8
        else:
            share = 1.5 if draining else 1
        if self.held + weight > _LIMIT_BYTES * share:
            raise Overloaded
        self.held += weight
        return weight

    def release(self, weight: int) -> None:
        self.held -= weight

    def burst_bytes(self) -> int:
        """Measured, so it includes what gRPC holds and what has not been returned yet."""
        return resident_bytes() - self._calm_bytes

    async def keep_returning_memory(self) -> None:
        while True:
            await asyncio.sleep(1)
            before = resident_bytes()
            self._calm_bytes = min(self._calm_bytes, before)
            if before > self._calm_bytes + _SLACK_BYTES:
                return_free_memory()
                after = resident_bytes()
                busy = self.uploading or self.held > _SLACK_BYTES
                if not busy and abs(before - after) < _SLACK_BYTES // 8:
                    self._calm_bytes = after
