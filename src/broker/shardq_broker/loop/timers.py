"""What happens by the clock: the end of retention, alarms, and lapsing leases.

Each pass is bounded. It leaves its time in the past if there is more, so the next turn follows at
once.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from shardq_broker.core.rows import ID_BITS
from shardq_broker.core.shard import Shard
from shardq_broker.tasks.alarms.commands import fire_alarms
from shardq_broker.tasks.retention.commands import sweep
from shardq_broker.tasks.settle.commands import lapse_leases
from shardq_broker.turn.turn import Turn


class TurnTimer(NamedTuple):
    name: str
    due_at: Callable[[Shard], int]
    fire: Callable[[Turn], Awaitable[None]]


def _next_alarm(shard: Shard) -> int:
    """What an expiry sets off depends on settings, which may have changed during an outage."""
    return max(shard.next_alarm >> ID_BITS, shard.settings_unverified_until)


# Sweeps and alarms read ranges, so they come before anything that could add to those.
SWEEP = TurnTimer("the sweep", lambda shard: shard.next_sweep, sweep)
ALARMS = TurnTimer("expiry and time-outs", _next_alarm, fire_alarms)
LAPSES = TurnTimer("the lapsing of leases", lambda shard: shard.leases.next_expiry(), lapse_leases)
