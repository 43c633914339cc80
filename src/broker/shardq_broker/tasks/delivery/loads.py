"""Refilling windows. Only at the start of a turn, while memory and Postgres agree."""

from collections import Counter

from shardq_broker.core.queues import HORIZON, QueueState
from shardq_broker.core.rows import END, ID_BITS
from shardq_broker.core.windows import Window
from shardq_broker.loop.turn import Turn
from shardq_broker.store import reads
from shardq_broker.tasks.delivery.rules import sources_for
from shardq_cluster.v1.link_pb2 import Take

_LEAST_ROWS = 128
_MOST_ROWS = 10_000
_FIRST_ROWS = 8
_WINDOWS_AT_ONCE = 128


async def refill_for(turn: Turn, takes: list[Take]) -> None:
    shard = turn.shard
    demand: Counter[Window] = Counter()
    for take in takes:
        if (queue := shard.queues.get(take.queue)) and queue.wanted:
            for window, until in sources_for(shard, queue, take):
                if not window.has_all_until(until):
                    demand[window] += take.count
    await _refill(
        turn,
        [
            (window, min(max(2 * count, _LEAST_ROWS), _MOST_ROWS))
            for window, count in demand.items()
            if len(window.rows) < count
        ],
    )


async def read_lane_fronts(turn: Turn, queues: list[QueueState]) -> None:
    """Read the front of lanes that nothing is known about, so that the first hints are exact."""
    sources = [
        source for queue in queues if queue.wanted for source in queue.sources(turn.shard.now)
    ]
    await _refill(turn, [(window, _FIRST_ROWS) for _, window, _ in sources if not window.first()])


async def _refill(turn: Turn, wanted: list[tuple[Window, int]]) -> None:
    shard = turn.shard
    horizon, leases = shard.now + HORIZON, shard.leases.by_identity
    for start in range(0, len(wanted), _WINDOWS_AT_ONCE):
        # One row more than is kept: it becomes the watermark.
        limits = {window: count + 1 for window, count in wanted[start : start + _WINDOWS_AT_ONCE]}
        found = await reads.rows_behind(turn.connection, shard.slots.served, limits, horizon)
        for (window, limit), rows in zip(limits.items(), found, strict=True):
            del rows[limit:]
            watermark = END
            if rows and (len(rows) == limit or rows[-1].ready_at > horizon):
                beyond = rows.pop()
                watermark = beyond.ready_at << ID_BITS | beyond.id
            window.extend([row for row in rows if row.identity not in leases], watermark)
