"""Each queue's max_payload, as the serving brokers announce it.

With this a router refuses a payload before any of its request is sent to a shard, whichever queue
and shard the payload is for.
"""

from collections.abc import Mapping, Sequence

from shardq.limits import LARGEST_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES
from shardq.protocol.reasons import Reason
from shardq.protocol.sizes import exact_size
from shardq_cluster.errors import Invalid, Unreachable


class MaxPayloads:
    def __init__(self, announced: Sequence[Mapping[str, int]]) -> None:
        """From each shard, the limits that are not the default. If they differ, the highest
        counts: a shard that lags must not make a router refuse what has just been allowed."""
        self._is_known = bool(announced)
        tables = [dict(each) for each in announced]
        self._by_queue = {
            name: max(table.get(name, MAX_PAYLOAD_BYTES) for table in tables)
            for name in set().union(*tables)
        }
        # No queue refuses a payload of this size.
        self.least = min([MAX_PAYLOAD_BYTES, *self._by_queue.values()])

    def of(self, queue: str) -> int:
        return self._by_queue.get(queue, MAX_PAYLOAD_BYTES)

    def check(self, size: int, queue: str, field: str = "payload") -> None:
        if size <= (limit := self.of(queue)):
            return
        if not self._is_known and size <= LARGEST_PAYLOAD_BYTES:
            raise Unreachable(f"no shard answers, so the max_payload of queue {queue} is unknown")
        words = exact_size(limit)
        shown = words if words.isdecimal() else f"{limit} ({words})"
        can_rise = size <= LARGEST_PAYLOAD_BYTES
        raise Invalid(
            f"{field} is {size} bytes, over the limit of {shown}, which is the max_payload of "
            f"queue {queue}; {'raise that setting, or ' if can_rise else ''}"
            "store the data elsewhere and send a reference",
            field,
            Reason.PAYLOAD_TOO_LARGE,
        )
