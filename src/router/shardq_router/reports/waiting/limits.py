"""Which limit, if any, holds back the due tasks of a queue or a tenant.

A limit holds for the whole cluster, so the shards' uses are added up. Their sum is often just short
of a limit that binds, since places pass from shard to shard. So it also counts that the task's own
shard has used up what it was lent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from shardq.v1 import task_pb2 as api
from shardq_cluster.v1.link_pb2 import LimitUse

# Of a rate limit's period. The rest is lost between a permit's coming free and its next use.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Limits:
    """Those of a queue, or of one tenant."""

    # From the task's own shard, and from every shard that has answered.
    own: LimitUse
    everywhere: Sequence[LimitUse]
    # A shard that is out of reach keeps what it has borrowed.
    lacks_shard: bool

    @property
    def leased(self) -> int:
        return sum(use.room.leased for use in self.everywhere)

    @property
    def probes_at(self) -> int:
        return max(use.probes_at for use in self.everywhere)

    def holding(self, *, has_consumer: bool) -> api.WaitReason.ValueType:
        """Unspecified if none binds."""
        limits = self.own.limits
        by_rate, by_leases = self._is_at_rate(has_consumer), self._is_at_leases(has_consumer)
        if any(use.breaker for use in self.everywhere):
            most_leased, most_delivered = self._most("most_leased"), self._most("most_delivered")
            # While it ramps up, a setting may be the tighter limit.
            if (by_leases and most_leased not in (None, limits.max_leased or None)) or (
                by_rate and not 0 < limits.rate_limit <= (most_delivered or 0)
            ):
                return api.WAIT_REASON_BREAKER
        if limits.rate_limit and by_rate:
            return api.WAIT_REASON_RATE_LIMIT
        if limits.max_leased and by_leases:
            return api.WAIT_REASON_MAX_LEASED
        return api.WAIT_REASON_UNSPECIFIED

    def _is_at_rate(self, has_consumer: bool) -> bool:
        if (most := self._most("most_delivered")) is None:
            return False
        delivered = sum(use.room.delivered for use in self.everywhere)
        is_spent = self.own.lacks_permit and bool(delivered or self.lacks_shard)
        return delivered >= most or (has_consumer and (is_spent or delivered >= most * _NEARLY_ALL))

    def _is_at_leases(self, has_consumer: bool) -> bool:
        if (most := self._most("most_leased")) is None:
            return False
        is_spent = self.own.lacks_lease and not any(use.has_spare_lease for use in self.everywhere)
        return self.leased >= most or (
            has_consumer and is_spent and bool(self.leased or self.lacks_shard)
        )

    def _most(self, name: str) -> int | None:
        """The lowest counts, since only a ledger's home knows of its breaker and its debts."""
        rooms = [use.room for use in self.everywhere]
        return min((getattr(it, name) for it in rooms if it.HasField(name)), default=None)  # type: ignore[arg-type]
