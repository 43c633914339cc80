"""Setting aside the rows that earlier turns have blamed."""

from collections.abc import Mapping

from shardq_broker.loop.turn import Turn
from shardq_broker.tasks.damage import rules


async def set_aside(turn: Turn, reasons: Mapping[bytes, str]) -> None:
    await turn.load(reasons)
    for identity, reason in reasons.items():
        if (row := turn.shard.work.rows[identity]) and turn.shard.slots.serves(identity):
            await turn.load_bodies_regardless([row], payloads=True)
            rules.set_aside(turn.shard, row, reason)
