"""Refilling windows. Only before a turn changes a row, while memory and Postgres agree."""

from collections import defaultdict

from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import END
from shardq_broker.core.shares.rotation import Rotation
from shardq_broker.core.windows import HORIZON, Window
from shardq_broker.store import reads, tenants
from shardq_broker.tasks.delivery.rules import ranks_of, sources_for
from shardq_broker.turn.turn import Turn
from shardq_cluster.v1.link_pb2 import Take

_LEAST_ROWS = 128
_MOST_ROWS = 10_000
# Leased rows keep their places, so a lane's first free row may take several reads to reach.
_FRONT_READS = (8, _LEAST_ROWS, 2000, _MOST_ROWS)
_FRONT_ROWS = 20_000
_WINDOWS_AT_ONCE = 500
_TENANTS_AT_ONCE = 5000


async def refill_for(turn: Turn, takes: list[Take]) -> None:
    shard = turn.shard
    demand: defaultdict[Window, int] = defaultdict(int)
    shared: defaultdict[tuple[Rotation, range], list[Take]] = defaultdict(list)
    for take in takes:
        if not ((queue := shard.queues.get(take.queue)) and queue.wanted):
            continue
        if rotation := queue.shared_rotation(shard.now):
            shared[rotation, ranks_of(take)].append(take)
            continue
        for window, until in sources_for(shard, queue, take):
            if not window.has_all_until(until):
                demand[window] += take.count
    if not (demand or shared):
        return
    wanted = {
        window: min(max(2 * count, _LEAST_ROWS), _MOST_ROWS)
        for window, count in demand.items()
        if len(window.rows) < count
    }
    for (rotation, ranks), its_takes in shared.items():
        await _find_tenants(turn, rotation)
        wanted |= rotation.rows_to_read(ranks, its_takes, _MOST_ROWS, shard.now)
    await _refill(turn, [each for each in wanted.items() if not each[0].tenant])
    await _refill(turn, [each for each in wanted.items() if each[0].tenant])


async def read_lane_fronts(turn: Turn, queues: list[QueueState]) -> None:
    """Read the front of lanes that nothing is known about, so that their hints are exact.

    An unread lane is hinted as due and older than any task, so it draws takes from other shards.
    """
    sources = [
        source for queue in queues if queue.wanted for source in queue.sources(turn.shard.now)
    ]
    unread = [(window, until) for _, window, until in sources if window.first() == window.floor]
    for count in _FRONT_READS:
        await _refill(turn, [(window, count) for window, _ in unread])
        unread = [
            (window, until)
            for window, until in unread
            if not (window.rows or window.has_all_until(until))
        ]
    for queue in queues:
        rotation = queue.shared_rotation(turn.shard.now) if queue.wanted else None
        if rotation and rotation.searched_to:
            await _find_tenants(turn, rotation)
            await _read_tenants_fronts(turn, rotation)


async def _read_tenants_fronts(turn: Turn, rotation: Rotation) -> None:
    """With very many tenants, the takes read the rest."""
    for count in _FRONT_READS:
        # Few tenants can have as many leased rows as the later reads step over.
        most = min(_FRONT_ROWS // count, _TENANTS_AT_ONCE)
        unread = rotation.unread_fronts(most, turn.shard.now)
        await _refill(turn, [(window, count) for window in unread if window.tenant])
    rotation.unread_fronts(0, turn.shard.now)


async def _find_tenants(turn: Turn, rotation: Rotation) -> None:
    """Only at the start of a turn. With very many, each turn finds some more."""
    for lane, after in list(rotation.searched_to.items()):
        found = await tenants.first_of_each(
            turn.connection, rotation.queue, lane, after, _TENANTS_AT_ONCE
        )
        rotation.add_found(lane, found, turn.shard.now, is_last=len(found) < _TENANTS_AT_ONCE)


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
                watermark = beyond.position()
            window.extend([row for row in rows if row.identity not in leases], watermark)
