"""Goes through the records that need a cleanup, a little in each turn."""

from collections import defaultdict
from functools import partial
from operator import attrgetter

from shardq_broker.core.deleting import DELETED_BYTES
from shardq_broker.core.records import end_record_lease, reschedule_record
from shardq_broker.core.rows import Row
from shardq_broker.core.shard import Shard
from shardq_broker.features.workflows.cleanup import Sweep, must_be_read, needs_parent
from shardq_broker.features.workflows.loads import load_for_rules
from shardq_broker.store.workflows import entries_after
from shardq_broker.tasks.records.job import LeasedRecord, RecordConsumer
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Turn
from shardq_cluster.format.identity import identity_for
from shardq_cluster.format.records import CLEANUPS, FLOW_STEPS
from shardq_cluster.v1.records_pb2 import Cleanup

_CLEANUPS_AT_ONCE = 100
_ENTRIES_AT_ONCE = 500
_LEAST_ENTRIES = 10
_BYTES_AT_ONCE = 8 << 20
_DELETED_FOR_ONE_READ = DELETED_BYTES // _BYTES_AT_ONCE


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
    parents = [identity_for(cleanup.parent) for _, cleanup in ours if needs_parent(cleanup)]
    await turn.load(parents)
    await load_for_rules(turn, map(shard.work.rows.get, parents))
    limit = max(_ENTRIES_AT_ONCE // (len(ours) or 1), _LEAST_ENTRIES)
    starts = [(cleanup.parent.flow_id, cleanup.after) for _, cleanup in ours]
    pages = await entries_after(turn.connection, starts, limit)
    uncommitted, room = _uncommitted_entries(shard), _BYTES_AT_ONCE
    for (row, cleanup), page in zip(ours, pages, strict=True):
        sweep = Sweep(shard, cleanup)
        if not sweep.is_needed:
            shard.transition(row, None)
            continue
        is_last = len(page) < limit
        if is_last:
            page += uncommitted[cleanup.parent.flow_id.encode()]
        entries: dict[bytes, Row] = {}
        for found in page:
            if room <= 0:
                is_last = False
                break
            cleanup.after = found.ready_at
            if entry := shard.adopt(found):
                entries[entry.identity] = entry
                room -= entry.size // (1 if must_be_read(cleanup, entry) else _DELETED_FOR_ONE_READ)
        unread = [entry for entry in entries.values() if must_be_read(cleanup, entry)]
        await turn.load_bodies_regardless(unread, payloads=True)
        sweep.clean(list(entries.values()), is_last=is_last)
        if is_last:
            shard.transition(row, None)
        else:
            reschedule_record(shard, row, shard.now, cleanup)


def _uncommitted_entries(shard: Shard) -> defaultdict[bytes, list[Row]]:
    """By record, in the order of their revisions. Postgres does not have them yet."""
    rows = filter(None, map(shard.work.rows.get, shard.work.stored))
    by_record = defaultdict(list)
    for row in sorted((it for it in rows if it.queue == FLOW_STEPS), key=attrgetter("ready_at")):
        by_record[row.tenant].append(row)
    return by_record
