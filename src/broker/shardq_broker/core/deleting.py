"""How many rows one turn may delete. Postgres takes about 3 ms for each 16 MiB of their bodies."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from shardq_broker.core.rows import Row

DELETED_BYTES = 128 << 20


def count_deletable(rows: Iterable[Row | None], room: int = DELETED_BYTES) -> int:
    """How many of the leading rows begin within so many bytes."""
    *starts, _ = accumulate((row.size if row else 0 for row in rows), initial=0)
    return bisect_right(starts, room - 1)
