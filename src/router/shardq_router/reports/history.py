"""Queues' history. Each shard has the whole cluster's, for the minutes that it took part in."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from shardq.v1.admin_service_pb2 import GetQueueHistoryRequest, GetQueueHistoryResponse, QueueMinute
from shardq_cluster.errors import Invalid
from shardq_cluster.format.history import (
    DEPTHS,
    EVENTS,
    KEPT_HOURS,
    MINUTE,
    NOTHING,
    Figures,
    combine,
    figures_in,
    minutes_of,
)
from shardq_cluster.format.times import SECOND, duration, micros, timestamp
from shardq_cluster.link.shard_client import PATIENCE_SECONDS, ShardClient, raise_error
from shardq_cluster.v1.link_pb2 import HistoryRows, MinuteSample, ReadHistory, Request
from shardq_router.reports.paging import out_of_reach
from shardq_router.requests import validate

MAX_QUEUES = 100
# A minute that ended this recently may be on its way into the tables, so is not called unknown.
_RECORDING = 10 * SECOND


async def read_history(
    shards: ShardClient, request: GetQueueHistoryRequest
) -> GetQueueHistoryResponse:
    queues, count = _checked(request)
    overview = ReadHistory(running_queues=queues)
    replies, missing = await shards.ask_all(Request(read_history=overview))
    if not replies:
        raise out_of_reach(missing)
    held = {shard: set(reply.history.minutes) for shard, reply in replies.items()}
    now = min(reply.history.now for reply in replies.values())
    is_recorded = any(now // MINUTE - 1 in minutes for minutes in held.values())
    end = (now if is_recorded else now - _RECORDING) // MINUTE
    wanted = range(end - count, end)
    found: dict[int, Figures] = {}
    # Usually one shard has every minute that is known.
    for shard in sorted(held, key=lambda shard: -len(held[shard])):
        if minutes := held[shard].intersection(wanted) - found.keys():
            asked = ReadHistory(queues=queues, hours={minute // 60 for minute in minutes})
            reply = await shards.ask(shard, Request(read_history=asked), PATIENCE_SECONDS)
            if raise_error(reply).HasField("history"):
                found |= await _sum_queues(reply.history, minutes)
    samples = [reply.sample for reply in replies.values()]
    return GetQueueHistoryResponse(
        minutes=[_show(minute, found.get(minute)) for minute in wanted],
        running_minute=_show_running(now // MINUTE, [] if missing else samples),
    )


def _show_running(minute: int, samples: list[MinuteSample]) -> QueueMinute:
    if {sample.minute for sample in samples} != {minute}:
        return _show(minute, None)
    parts = [figures for sample in samples for figures in figures_in(sample)]
    shown = _show(minute, combine([NOTHING, *parts]))
    for name in (*DEPTHS, "oldest_due_age"):
        shown.ClearField(name)  # type: ignore[arg-type]
    return shown


def _checked(request: GetQueueHistoryRequest) -> tuple[set[str], int]:
    """The queues, and the number of minutes."""
    if not 0 < len(request.queues) <= MAX_QUEUES:
        raise Invalid(f"queues has {len(request.queues)} names; must have 1 to {MAX_QUEUES}")
    for name in request.queues:
        validate.check_queue(name, "queues")
    span = micros(request.span) if request.HasField("span") else 60 * MINUTE
    if not 0 < span <= KEPT_HOURS * 60 * MINUTE:
        raise Invalid(f"span is {span / SECOND:g} s; must be over 0, and at most {KEPT_HOURS} h")
    return set(request.queues), -(-span // MINUTE)


async def _sum_queues(rows: HistoryRows, minutes: set[int]) -> dict[int, Figures]:
    by_hour = defaultdict(list)
    for hour, entries in zip(rows.hours, rows.entries, strict=True):
        by_hour[hour].append(entries)
    sums = dict.fromkeys(minutes, NOTHING)
    for hour, of_queues in by_hour.items():
        by_minute = zip(*map(minutes_of, of_queues), strict=True)
        parts: Sequence[Sequence[int]]
        for minute, parts in enumerate(by_minute, hour * 60):
            if minute in minutes:
                sums[minute] = combine(parts)
        # A day of many queues must not hold up deliveries.
        await asyncio.sleep(0)
    return sums


def _show(minute: int, figures: Figures | None) -> QueueMinute:
    shown = QueueMinute(start_time=timestamp(minute * MINUTE), known=figures is not None)
    if figures is not None:
        *counts, wait_milliseconds, is_lower_bound, surge = figures
        for name, count in zip(EVENTS + DEPTHS, counts, strict=True):
            setattr(shown, name, count)
        shown.peak_pending = shown.pending + surge
        shown.oldest_due_age.CopyFrom(duration(wait_milliseconds * 1000))
        shown.due_is_lower_bound = bool(is_lower_bound)
    return shown
