"""Counts a shard's deliveries against its permits, and spreads them over the period."""

from collections import deque
from typing import NamedTuple

from shardq_broker.core.rows import NEVER

# The share of a period's permits that may be saved up and used at once.
_SAVED_SHARE = 0.1


class _Deliveries(NamedTuple):
    time: int
    permits: int
    burst: int


class Pacer:
    """A delivery occupies a permit, or a unit of burst, for one period."""

    def __init__(self, period: int) -> None:
        # A change also applies to the deliveries already made.
        self.period = period
        self.permits_used = self.burst_used = 0
        self._recent: deque[_Deliveries] = deque()
        # How many deliveries are allowed by an even pace.
        self._credit = 0.0
        self._now = 0

    def advance(self, now: int, permits: int) -> int:
        """The other methods speak of this instant. Returns the burst whose period has ended."""
        earned = max(now - self._now, 0) * permits / self.period
        self._credit = min(self._credit + earned, 1 + permits * _SAVED_SHARE)
        self._now = now
        burst = 0
        while self._recent and self._recent[0].time + self.period <= now:
            ended = self._recent.popleft()
            self.permits_used -= ended.permits
            burst += ended.burst
        self.burst_used -= burst
        return burst

    def room(self, permits: int) -> int:
        return max(min(int(self._credit), permits - self.permits_used), 0)

    def next_room(self, permits: int) -> int:
        """When time alone next makes room."""
        if permits > self.permits_used:
            return self._now + 1 + int((1 - self._credit) * self.period / permits)
        return self._recent[0].time + self.period if self._recent else NEVER

    def use(self, count: int, permits: int) -> None:
        """What the permits have no room for is burst."""
        paced = min(count, self.room(permits))
        self._credit -= paced
        self.permits_used += paced
        self.burst_used += count - paced
        self._recent.append(_Deliveries(self._now, paced, count - paced))

    def skip_first_wait(self) -> None:
        self._credit = max(self._credit, 1)
