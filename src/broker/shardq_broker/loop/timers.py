"""What happens by the clock: alarms, the end of retention, and lapsing leases.

Each pass is bounded. It leaves its position in the past if there is more, so the next turn follows
at once.
"""

from shardq_broker.core.rows import ID_BITS
from shardq_broker.loop.turn import Turn
from shardq_broker.tasks.alarms.commands import fire_alarms
from shardq_broker.tasks.retention.commands import sweep
from shardq_broker.tasks.settle.commands import lapse_leases


async def fire_timers(turn: Turn, *, lapses: bool) -> None:
    shard = turn.shard
    # Sweeps and alarms read ranges, so they come before anything that could add to those.
    if shard.next_sweep <= shard.now:
        await sweep(turn)
    if shard.next_alarm >> ID_BITS <= shard.now:
        await fire_alarms(turn)
    if lapses and shard.leases.next_expiry() <= shard.now:
        await lapse_leases(turn)
