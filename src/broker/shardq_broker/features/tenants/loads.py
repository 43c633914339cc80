"""Finding the tenants of a lane, after a restart or when a queue gets its first consumer."""

from shardq_broker.features.tenants.rotation import Rotation
from shardq_broker.loop.turn import Turn
from shardq_broker.store import tenants

_TENANTS_AT_ONCE = 5000


async def find_tenants(turn: Turn, rotation: Rotation) -> None:
    """Only at the start of a turn. With very many, each turn finds some more."""
    for lane, after in list(rotation.searched_to.items()):
        found = await tenants.first_of_each(
            turn.connection, rotation.queue, lane, after, _TENANTS_AT_ONCE
        )
        rotation.add_found(lane, found, turn.shard.now, is_last=len(found) < _TENANTS_AT_ONCE)
