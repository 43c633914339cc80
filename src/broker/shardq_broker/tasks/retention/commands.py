"""The sweep, which runs once a second, or in every turn while it is behind."""

from shardq_broker.loop.turn import Turn
from shardq_broker.store import reads
from shardq_broker.tasks.retention.rules import delete_expired, overdue_lanes
from shardq_cluster.format.times import SECOND

_ROWS_AT_ONCE = 2000
_LANES_AT_ONCE = 16


async def sweep(turn: Turn) -> None:
    shard = turn.shard
    shard.next_sweep = shard.now + SECOND
    if shard.now < shard.settings_unverified_until:
        return
    overdue, room = overdue_lanes(shard), _ROWS_AT_ONCE
    for queue, lane in overdue[:_LANES_AT_ONCE]:
        if room <= 0:
            break
        start, until = queue.swept_to.get(lane, 0), shard.now - queue.policy.retention_in(lane)
        rows = await reads.lane_from(
            turn.connection, shard.slots.served, queue.name, lane, start, until, room + 1
        )
        room -= delete_expired(shard, queue, lane, rows, room)
    if room <= 0 or len(overdue) > _LANES_AT_ONCE:
        shard.next_sweep = shard.now
