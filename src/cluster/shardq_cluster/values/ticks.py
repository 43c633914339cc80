"""When a schedule fires."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from shardq.v1.schedule_pb2 import Schedule
from shardq_cluster.errors import Invalid, quoted
from shardq_cluster.format.times import LAST_INSTANT, SECOND, micros

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def first_tick(schedule: Schedule, now: int) -> int:
    """Raises Invalid for a schedule that cannot fire."""
    try:
        ZoneInfo(schedule.time_zone or "UTC")
    except (KeyError, ValueError, OSError):
        raise Invalid(
            f"time_zone is {quoted(schedule.time_zone)}; must be an IANA name like Europe/Berlin"
        ) from None
    if schedule.HasField("every"):
        every = micros(schedule.every)
        if not SECOND // 10 <= every < LAST_INSTANT - now:
            raise Invalid(f"every is {every / SECOND:g} s; must be 0.1 s or more, and end by 9999")
        return now + every - now % SECOND % every
    if not schedule.cron:
        raise Invalid("a schedule needs cron or every")
    try:
        tick = next(_cron_ticks(schedule, now), None)
    except CronSimError as error:
        raise Invalid(f"cron is {quoted(schedule.cron)}: {str(error).lower()}") from None
    if tick is None:
        raise Invalid(f"cron is {quoted(schedule.cron)}, which never comes")
    return tick


def ticks_from(schedule: Schedule, tick: int) -> Iterator[int]:
    """This tick and those that follow. Never ends: the last instant stands for "no more"."""
    yield tick
    every = micros(schedule.every)
    for later in count(tick + every, every) if every else _cron_ticks(schedule, tick):
        yield min(later, LAST_INSTANT)
    while True:
        yield LAST_INSTANT


def firing_key(schedule: Schedule, tick: int) -> str:
    instant = (_EPOCH + tick * _MICROSECOND).isoformat().removesuffix("+00:00")
    return f"{schedule.name}@{instant}Z"


def _cron_ticks(schedule: Schedule, after: int) -> Iterator[int]:
    expression = _ALIASES.get(schedule.cron.strip().lower(), schedule.cron)
    # cronsim also takes six fields, but then gets clock changes wrong.
    if len(expression.split()) != 5:
        raise CronSimError("must have five fields: minute, hour, day, month and weekday")
    start = (_EPOCH + after * _MICROSECOND).astimezone(ZoneInfo(schedule.time_zone or "UTC"))
    for moment in CronSim(expression, start):
        # Started within a repeated hour, it may go back to that hour's first pass.
        if (tick := (moment - _EPOCH) // _MICROSECOND) > after:
            yield tick
