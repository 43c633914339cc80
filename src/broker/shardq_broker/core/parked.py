"""The rows that were parked last, so that what wakes them needs no read."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from shardq_broker.core.rows import INLINE_BYTES, PARKED, Row

# At most 5 MB, since only small rows are kept.
_MOST_ROWS = 1500


class ParkedRows:
    """Each is whole, and as it is in Postgres."""

    def __init__(self) -> None:
        self.by_identity: OrderedDict[bytes, Row] = OrderedDict()

    def follow(self, written: Iterable[bytes], rows: Mapping[bytes, Row | None]) -> None:
        """Call after the commit."""
        kept = self.by_identity
        for identity in written:
            if identity in kept:
                del kept[identity]
            # Answers expire, and are many. They are seldom read again.
            if (
                (row := rows[identity])
                and row.lane == PARKED
                and not row.expire_at
                and row.size <= INLINE_BYTES
                and None not in (row.payload, row.details)
            ):
                kept[identity] = row
        while len(kept) > _MOST_ROWS:
            kept.popitem(last=False)
