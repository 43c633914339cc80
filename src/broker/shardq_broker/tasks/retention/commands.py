"""The sweep. It looks for overdue lanes once a second, and visits a few in each turn."""

from itertools import islice

from shardq_broker.core.deleting import DELETED_BYTES, count_deletable
from shardq_broker.core.rows import ID_BITS, NEVER, PARENT
from shardq_broker.store import reads, timeline
from shardq_broker.store.listings import Span
from shardq_broker.tasks.retention.rules import delete_expired, next_expiry, overdue_lanes
from shardq_broker.turn.turn import Turn
from shardq_cluster.format.times import SECOND

_ROWS_AT_ONCE = 2000
_LANES_AT_ONCE = 16
_UNREAD_LANES_AT_ONCE = 500
# Looking takes about a microsecond for each queue, so with very many it is done less often.
_REST_FOR_QUEUE = 100


async def sweep(turn: Turn) -> None:
    shard, backlog = turn.shard, turn.shard.sweep_backlog
    if shard.now < shard.settings_unverified_until:
        shard.next_sweep = shard.now + SECOND
        return
    if shard.next_sweep_search <= shard.now:
        shard.next_sweep_search = shard.now + max(SECOND, _REST_FOR_QUEUE * len(shard.queues))
        backlog.clear()
        backlog.extend(overdue_lanes(shard))
    await _find_first_rows(turn)
    room, bytes_left, visits = _ROWS_AT_ONCE, DELETED_BYTES, _LANES_AT_ONCE
    while (
        backlog and min(room, bytes_left) > 0 and visits and backlog[0][1] in backlog[0][0].swept_to
    ):
        queue, lane = backlog.popleft()
        if next_expiry(queue, lane) > shard.now:
            continue
        until = shard.now - queue.policy.retention_in(lane)
        rows = await reads.lane_from(
            turn.connection,
            shard.slots.served,
            queue.name,
            lane,
            queue.swept_to[lane],
            until,
            room + 1,
        )
        some = rows[: count_deletable(rows[:room], bytes_left)]
        # Erasing a parent's record takes its details, which hold its result.
        ready = await turn.load_bodies([row if row.flags & PARENT else None for row in some])
        passed = delete_expired(shard, queue, lane, rows, ready)
        room -= passed
        bytes_left -= sum([row.size for row in rows[:passed]])
        visits -= 1
        if next_expiry(queue, lane) <= shard.now:
            backlog.append((queue, lane))
    shard.next_sweep = shard.now if backlog else shard.next_sweep_search


async def _find_first_rows(turn: Turn) -> None:
    """After a restart nothing is known of the lanes, and most have nothing to delete."""
    front = islice(turn.shard.sweep_backlog, _UNREAD_LANES_AT_ONCE)
    if unread := [(queue, lane) for queue, lane in front if lane not in queue.swept_to]:
        spans = [Span(queue.name, lane, 0, NEVER, 1) for queue, lane in unread]
        firsts = await timeline.first_ready(turn.connection, turn.shard.slots.served, spans)
        for (queue, lane), ready_at in zip(unread, firsts, strict=True):
            queue.swept_to[lane] = ready_at << ID_BITS
