"""Times and lengths of time, as whole microseconds."""

import time

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

SECOND = 1_000_000
LAST_INSTANT = 253_402_300_800 * SECOND - 1  # The end of the year 9999.


def wall_clock() -> int:
    return time.time_ns() // 1000


def micros(value: Timestamp | Duration) -> int:
    """Rounds up, so that nothing becomes due early."""
    return value.seconds * SECOND - (-value.nanos // 1000)


def timestamp(instant: int) -> Timestamp:
    return Timestamp(seconds=instant // SECOND, nanos=instant % SECOND * 1000)


def duration(length: int) -> Duration:
    # Unlike a Timestamp's, both parts have the sign of the whole.
    sign = -1 if length < 0 else 1
    seconds, rest = divmod(abs(length), SECOND)
    return Duration(seconds=sign * seconds, nanos=sign * rest * 1000)
