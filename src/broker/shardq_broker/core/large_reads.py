"""Whether the command that is running may read a row that is larger than an ordinary response."""

from shardq.limits import MAX_RESPONSE_BYTES
from shardq_broker.core.rows import Row


class LargeReads:
    """One of `shard.states`. A command that is refused runs again: see loop/large.py."""

    def __init__(self) -> None:
        self.allowed = True
        self.refused = False

    def admits(self, row: Row) -> bool:
        if self.allowed or row.size <= MAX_RESPONSE_BYTES:
            return True
        self.refused = True
        return False
