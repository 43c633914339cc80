"""The machine's clocks."""

import time

from shardq_cluster.format.times import wall_clock


class SystemClock:
    def now(self) -> int:
        return wall_clock()

    def monotonic(self) -> float:
        return time.monotonic()
