"""Recalls what shards borrowed for tenants in their earlier terms.

A shard that restarts forgets its accounts, and opens one again only for a tenant that has work.
Without this, the rest would stay lent: others could not have it, and its ledgers would never go.
"""

from functools import partial

from shardq_broker.core.records import content_of
from shardq_broker.core.rows import ID_BITS
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.turn import Turn
from shardq_broker.store import tenants as store
from shardq_cluster.format.records import subject_of_ledger
from shardq_cluster.link.topology import Topology
from shardq_cluster.v1.records_pb2 import Ledger

_LEDGERS_AT_ONCE = 500


class LedgerAudit:
    def __init__(self, leader: Leader, topology: Topology) -> None:
        self._leader = leader
        self._topology = topology
        # For each shard, the term for which the ledgers here were last looked through.
        self._audited: dict[str, int] = {}

    async def run_once(self) -> None:
        statuses = filter(None, map(self._topology.status_of, self._topology.leaders))
        terms = {status.shard: status.term for status in statuses}
        if terms.items() <= self._audited.items():
            return
        after: int | None = 0
        while after is not None:
            after = await self._leader.perform(partial(_recall_page, terms=terms, after=after))
        self._audited |= terms


async def _recall_page(turn: Turn, terms: dict[str, int], after: int) -> int | None:
    """Returns where the next page starts, or None after the last."""
    rows = await store.ledgers_after(
        turn.connection, turn.shard.slots.owned, after, _LEDGERS_AT_ONCE
    )
    of_tenants = [row for row in rows if subject_of_ledger(row.identity)[1]]
    await turn.load_bodies_regardless(of_tenants, payloads=True)
    for row in of_tenants:
        accounts = content_of(row, Ledger).accounts
        stale = [name for name, each in accounts.items() if each.term < terms.get(name, 0)]
        turn.watchers.recall(row.identity, stale)
    return rows[-1].ready_at << ID_BITS | rows[-1].id if len(rows) == _LEDGERS_AT_ONCE else None
