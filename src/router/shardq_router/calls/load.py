"""Bounds the memory that requests in progress hold."""

from grpc import StatusCode

from shardq_cluster.errors import ApiError

_LIMIT_BYTES = 512 << 20
# A request is held as bytes, as a message and as the parts sent to shards.
_COPIES = 3
_CALL_BYTES = 4 << 10


class Load:
    def __init__(self) -> None:
        self.held = 0

    def admit(self, size: int, *, draining: bool = False) -> int:
        """Returns what to `release`. Calls that drain the cluster are the last to be refused."""
        weight = _COPIES * size + _CALL_BYTES
        if self.held + weight > _LIMIT_BYTES * (1.5 if draining else 1):
            raise ApiError(
                StatusCode.RESOURCE_EXHAUSTED, "the router is overloaded; slow down and try again"
            )
        self.held += weight
        return weight

    def release(self, weight: int) -> None:
        self.held -= weight
