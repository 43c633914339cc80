"""Queues' settings and counts on this shard."""

from collections import defaultdict
from dataclasses import asdict
from heapq import nsmallest

from shardq.v1.admin_service_pb2 import QueueStats, QueueTotals
from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import CANCELLED, DEAD, DONE, ID_BITS, NEVER, PARKED
from shardq_broker.core.shard import Shard
from shardq_broker.reports.rooms import add_rooms
from shardq_broker.store.listings import Span, count_spans, first_in_spans
from shardq_broker.store.session import Connection
from shardq_cluster.format.identity import INTERNAL
from shardq_cluster.format.times import duration
from shardq_cluster.v1.link_pb2 import QueueReport, ReadQueues

# The most rows that one request reads to count the due ones.
_COUNTED_ROWS = 100_000

# Rows, by queue and then lane.
_ByLane = dict[str, dict[int, int]]


def count_tasks(shard: Shard) -> int:
    queues = (queue for queue in shard.queues.values() if not queue.name.startswith(INTERNAL))
    return sum(sum(queue.counts.values()) for queue in queues)


async def read_queues(
    shard: Shard, connection: Connection, request: ReadQueues, now: int
) -> list[QueueReport]:
    if request.name or request.names:
        names = [name for name in request.names or [request.name] if exists(shard, name)]
    else:
        later = (name for name in shard.queues if name > request.after and exists(shard, name))
        names = nsmallest(
            request.limit, (name for name in later if name.startswith(request.prefix))
        )
    queues = [shard.queues[name] for name in names]
    stats, due_rows = await _read_counts(shard, connection, queues, now)
    for queue in queues:
        stats[queue.name].blocked_by.extend(_blocked_by(queue, stats[queue.name].due, now))
    reports = {it: QueueReport(settings=it.settings, stats=stats[it.name]) for it in queues}
    await add_rooms(shard, connection, reports, due_rows, now)
    return list(reports.values())


async def read_stats(
    shard: Shard, connection: Connection, queues: list[QueueState], now: int, among: int = 0
) -> dict[str, QueueStats]:
    """`among` is the number of queues that share the rows to be read, if these are only some."""
    return (await _read_counts(shard, connection, queues, now, among))[0]


async def _read_counts(
    shard: Shard, connection: Connection, queues: list[QueueState], now: int, among: int = 0
) -> tuple[dict[str, QueueStats], _ByLane]:
    stats = {queue.name: _counts(queue) for queue in queues}
    due_rows: _ByLane = {}
    if waiting := [queue for queue in queues if stats[queue.name].pending]:
        limit = max(_COUNTED_ROWS // (among or len(waiting)) // 2, 100)
        due_rows = await _count_due(shard, connection, waiting, stats, now, limit)
        await _find_oldest(shard, connection, waiting, stats, now)
    return stats, due_rows


def exists(shard: Shard, name: str) -> bool:
    queue = shard.queues.get(name)
    if not queue or name.startswith(INTERNAL):
        return False
    # Word of a deletion may reach a shard after tasks of the queue's next life.
    return not queue.settings.deleted or any(queue.counts.values())


def _counts(queue: QueueState) -> QueueStats:
    counts = queue.counts
    return QueueStats(
        pending=queue.pending(),
        leased=queue.leased,
        parked=counts.get(PARKED, 0),
        done=counts.get(DONE, 0),
        dead=counts.get(DEAD, 0),
        cancelled=counts.get(CANCELLED, 0),
        totals=QueueTotals(**asdict(queue.totals)),
    )


def _blocked_by(queue: QueueState, due: int, now: int) -> list[str]:
    if queue.settings.deleting:
        return ["deleting"]
    if queue.policy.paused:
        return ["paused"]
    return queue.limits.blocked_by(now, queue.leased, due) if due and queue.wanted else []


def _start(queue: QueueState, lane: int) -> int:
    """A window knows where the lane's unleased rows begin, which skips dead index entries."""
    return queue.windows[lane].first() >> ID_BITS if lane in queue.windows else 0


async def _count_due(
    shard: Shard,
    connection: Connection,
    queues: list[QueueState],
    stats: dict[str, QueueStats],
    now: int,
    limit: int,
) -> _ByLane:
    """Counts the tasks that are not due, or if those are many, the ones that are. Returns the rows
    whose time has come, leased ones included."""

    async def count(spans: list[Span]) -> tuple[_ByLane, set[str]]:
        by_lane: _ByLane = defaultdict(dict)
        cut_short = set()
        found = await count_spans(connection, shard.slots.owned, spans) if spans else []
        for span, rows in zip(spans, found, strict=True):
            by_lane[span.queue][span.lane] = rows
            if rows == span.limit:
                cut_short.add(span.queue)
        return by_lane, cut_short

    lanes = [(queue, lane, queue.counts[lane]) for queue in queues for lane in queue.live_lanes()]
    future, many = await count([Span(q.name, lane, now + 1, NEVER, limit) for q, lane, _ in lanes])
    past, both_many = await count(
        [Span(q.name, lane, 0, now, limit + q.leased) for q, lane, _ in lanes if q.name in many]
    )
    for queue, lane, rows in lanes:
        if queue.name not in many:
            past[queue.name][lane] = rows - future[queue.name][lane]
    for queue in queues:
        counted = stats[queue.name]
        due = sum(past[queue.name].values()) - counted.leased
        counted.due = min(max(due, 0), counted.pending)
        counted.due_is_lower_bound = queue.name in both_many
    return past


async def _find_oldest(
    shard: Shard,
    connection: Connection,
    queues: list[QueueState],
    stats: dict[str, QueueStats],
    now: int,
) -> None:
    spans = [
        Span(queue.name, lane, start, now, 1 if start else min(queue.leased + 1, 10_000))
        for queue in queues
        if stats[queue.name].due
        for lane in queue.live_lanes()
        if (start := _start(queue, lane)) <= now
    ]
    exact = {span.queue for span in spans if span.start}
    oldest: dict[str, int] = {}
    for name, identity, due_at in await first_in_spans(connection, shard.slots.owned, spans):
        if name in exact or identity not in shard.leases.by_identity:
            oldest[name] = min(due_at, oldest.get(name, now))
    for name, due_at in oldest.items():
        stats[name].oldest_due_age.CopyFrom(duration(now - due_at))
