"""Open leases. They live in memory and in the journal, so leasing rewrites no row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import groupby
from operator import attrgetter
from typing import Any

from shardq_broker.core.rows import NEVER, Row
from shardq_cluster.v1.records_pb2 import LeaseBatch


@dataclass(slots=True)
class Lease:
    row: Row
    token: bytes
    expires_at: int
    length: int
    # Where to put the token when the lease ends, if a router counts it against a consumer's room.
    ended_tokens: list[bytes] | None = None
    # Granted to test whether the breaker can close. Its failure is not the task's fault.
    probe: bool = False
    started_at: int = 0
    worker: str = ""
    progress: bytes = b""


class Leases:
    def __init__(self) -> None:
        self.by_identity: dict[bytes, Lease] = {}
        self._by_expiry: dict[int, dict[bytes, Lease]] = {}
        self._expiries: list[int] = []

    def add(self, leases: list[Lease]) -> None:
        """The leases must all expire at the same time."""
        expires_at = leases[0].expires_at
        if expires_at not in self._by_expiry:
            if len(self._expiries) > 2 * len(self._by_expiry) + 1024:
                self._expiries = sorted(self._by_expiry)
            self._by_expiry[expires_at] = {}
            heappush(self._expiries, expires_at)
        added = {lease.row.identity: lease for lease in leases}
        self._by_expiry[expires_at].update(added)
        self.by_identity.update(added)

    def remove(self, leases: list[Lease]) -> None:
        for lease in leases:
            identity = lease.row.identity
            bucket = self._by_expiry[lease.expires_at]
            del bucket[identity], self.by_identity[identity]
            if not bucket:
                del self._by_expiry[lease.expires_at]

    def next_expiry(self) -> int:
        while self._expiries and self._expiries[0] not in self._by_expiry:
            heappop(self._expiries)
        return self._expiries[0] if self._expiries else NEVER

    def expired(self, now: int, limit: int) -> list[Lease]:
        found: dict[bytes, Lease] = {}
        seen = []
        while len(found) < limit and self.next_expiry() <= now:
            seen.append(heappop(self._expiries))
            found.update(self._by_expiry[seen[-1]])
        for expiry in set(seen):
            heappush(self._expiries, expiry)
        return list(found.values())[:limit]


_SHARED = ("expires_at", "length", "started_at", "worker", "progress")


def in_batches(leases: Iterable[Lease]) -> Iterator[LeaseBatch]:
    tokens: defaultdict[tuple[Any, ...], list[bytes]] = defaultdict(list)
    for shared, same in groupby(leases, attrgetter(*_SHARED)):
        tokens[shared] += [lease.token for lease in same]
    for shared, batch in tokens.items():
        yield LeaseBatch(tokens=batch, **dict(zip(_SHARED, shared, strict=True)))


def reopened(row: Row, token: bytes, batch: LeaseBatch, ahead: int, not_before: int) -> Lease:
    """The batch was timed by a clock that was so far `ahead` of ours."""
    return Lease(
        row,
        token,
        max(batch.expires_at - ahead, not_before),
        batch.length,
        started_at=batch.started_at,
        worker=batch.worker,
        progress=batch.progress,
    )
