"""Finding what memory lacks after a restart: the tenants of a lane, and forgotten loans."""

from shardq_broker.core.records import content_of
from shardq_broker.core.rows import ID_BITS
from shardq_broker.features.tenants.rotation import Rotation
from shardq_broker.loop.turn import Turn
from shardq_broker.store import tenants
from shardq_cluster.format.records import subject_of_ledger
from shardq_cluster.v1.records_pb2 import Ledger

_TENANTS_AT_ONCE = 5000
_LEDGERS_AT_ONCE = 500


async def find_tenants(turn: Turn, rotation: Rotation) -> None:
    """Only at the start of a turn. With very many, each turn finds some more."""
    for lane, after in list(rotation.searched_to.items()):
        found = await tenants.first_of_each(
            turn.connection, rotation.queue, lane, after, _TENANTS_AT_ONCE
        )
        rotation.add_found(lane, found, turn.shard.now, is_last=len(found) < _TENANTS_AT_ONCE)


async def recall_stale_loans(turn: Turn, terms: dict[str, int], after: int) -> int | None:
    """For one page of the ledgers here. Returns where the next starts, or None after the last."""
    rows = await tenants.ledgers_after(
        turn.connection, turn.shard.slots.owned, after, _LEDGERS_AT_ONCE
    )
    of_tenants = [row for row in rows if subject_of_ledger(row.identity)[1]]
    await turn.load_bodies_regardless(of_tenants, payloads=True)
    for row in of_tenants:
        accounts = content_of(row, Ledger).accounts
        stale = [name for name, each in accounts.items() if each.term < terms.get(name, 0)]
        turn.watchers.recall(row.identity, stale)
    return rows[-1].ready_at << ID_BITS | rows[-1].id if len(rows) == _LEDGERS_AT_ONCE else None
