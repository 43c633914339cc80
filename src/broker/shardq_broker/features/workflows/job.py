"""Goes through the records of parents that were cancelled or have gone, a little in each turn."""

from collections import defaultdict
from functools import partial

from shardq_broker.core.records import end_record_lease, reschedule_record
from shardq_broker.features.forwarding.outbox import send_items
from shardq_broker.features.workflows.children import (
    cancel_child,
    identity_of_child,
    identity_of_parent,
)
from shardq_broker.features.workflows.cleanup import clean, is_revived
from shardq_broker.features.workflows.loads import load_for_rules
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.record_consumer import LeasedRecord, RecordConsumer
from shardq_broker.loop.turn import Turn
from shardq_broker.store.workflows import entries_after
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import CLEANUPS
from shardq_cluster.v1.records_pb2 import Child, Cleanup

_CLEANUPS_AT_ONCE = 100
_ENTRIES_AT_ONCE = 500
_LEAST_ENTRIES = 10


class Cleaner:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._records = RecordConsumer(leader, CLEANUPS, Cleanup, at_once=_CLEANUPS_AT_ONCE)

    async def run_once(self) -> float:
        leased = await self._records.next_records()
        await self._leader.perform(partial(_clean_some, leased=leased))
        return 0


async def _clean_some(turn: Turn, leased: list[LeasedRecord[Cleanup]]) -> None:
    shard = turn.shard
    ours = [(row, each.content) for each in leased if (row := end_record_lease(shard, each.token))]
    parents = [identity_of_parent(cleanup.parent) for _, cleanup in ours if not cleanup.erase]
    await turn.load(parents)
    await load_for_rules(turn, map(shard.work.rows.get, parents))
    limit = max(_ENTRIES_AT_ONCE // (len(ours) or 1), _LEAST_ENTRIES)
    starts = [(cleanup.parent.flow_id, cleanup.after) for _, cleanup in ours]
    pages = await entries_after(turn.connection, starts, limit)
    for (row, cleanup), page in zip(ours, pages, strict=True):
        if not cleanup.erase and is_revived(shard, cleanup):
            shard.transition(row, None)
            continue
        # The parent can add no entry any more, and one that ends meanwhile comes again later.
        entries = list(filter(None, map(shard.adopt, page)))
        await _cancel(turn, row.identity, clean(shard, cleanup, entries))
        if len(page) == limit:
            cleanup.after = page[-1].ready_at
            reschedule_record(shard, row, shard.now, cleanup)
        else:
            shard.transition(row, None)


async def _cancel(turn: Turn, cause: bytes, children: list[Child]) -> None:
    by_slot = defaultdict(list)
    for child in children:
        by_slot[slot_of(identity_of_child(child))].append(child)
    local = by_slot.pop(slot_of(cause), [])
    identities = list(map(identity_of_child, local))
    await turn.load(identities)
    await load_for_rules(turn, map(turn.shard.work.rows.get, identities))
    for child in local:
        if not cancel_child(turn.shard, child):
            # It may still be in the outbox, so the cancellation must follow it.
            by_slot[slot_of(cause)].append(child)
    for slot, some in by_slot.items():
        send_items(turn.shard, cause, slot, "cancels", some)
