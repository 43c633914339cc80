"""The rows of one take, gathered from many tenants' windows."""

from shardq_broker.core.large_reads import LargeReads
from shardq_broker.core.rows import Row
from shardq_broker.core.windows import Window
from shardq_cluster.v1.link_pb2 import Take


class Picker:
    def __init__(
        self, wanted: int, take: Take, level: float, pace: float, large: LargeReads
    ) -> None:
        self.rows: list[Row] = []
        self.wanted = wanted
        # The places for each unit of weight, if there are more than the take shows.
        self.level = level
        # The time between two deliveries that the queue's rate limit allows this shard.
        self.pace = pace
        # By tenant. They are leased only when the take is complete.
        self.taken: dict[bytes, int] = {}
        self.is_full = False
        self._bytes_left = take.max_bytes
        self._at_least_one = take.at_least_one
        self._large = large

    def take_from(self, window: Window, most: int, now: int) -> tuple[list[Row], int]:
        """Returns the rows that left the window, and how many of them are to be delivered."""
        rows, passed, before, bytes_left = self.rows, 0, len(self.rows), self._bytes_left
        for row in window.rows[: min(most, self.wanted)]:
            # An expired row is left to its alarm.
            if not 0 < row.expire_at <= now:
                bytes_left -= row.delivery_size()
                if bytes_left < 0 and (
                    rows or not (self._at_least_one and self._large.admits(row))
                ):
                    self.is_full = True
                    break
                rows.append(row)
            passed += 1
        served, self._bytes_left = len(rows) - before, bytes_left
        self.wanted -= served
        self.taken[window.tenant] = self.taken.get(window.tenant, 0) + served
        return window.pop(passed), served
