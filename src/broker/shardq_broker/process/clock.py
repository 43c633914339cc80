"""The machine's clocks."""

import time

from shardq_broker.core.clock import Clock
from shardq_cluster.format.times import wall_clock


def system_clock() -> Clock:
    return Clock(wall_clock, time.monotonic)
