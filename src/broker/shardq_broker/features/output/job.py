"""Erases the chunks of outputs that have ended, a few in each turn."""

from functools import partial

from shardq_broker.core.records import end_record_lease, reschedule_record
from shardq_broker.features.output.names import chunk_identity, number_in
from shardq_broker.store.output import first_between
from shardq_broker.tasks.records.job import LeasedRecord, RecordConsumer
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Turn
from shardq_cluster.format.records import OUTPUT_REMAINS
from shardq_cluster.v1.records_pb2 import OutputRemains

_OUTPUTS_AT_ONCE = 100
_CHUNKS_AT_ONCE = 1000


class OutputEraser:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._records = RecordConsumer(
            leader, OUTPUT_REMAINS, OutputRemains, at_once=_OUTPUTS_AT_ONCE
        )

    async def run_once(self) -> float:
        leased = await self._records.next_records()
        await self._leader.perform(partial(_erase_some, leased=leased))
        return 0


async def _erase_some(turn: Turn, leased: list[LeasedRecord[OutputRemains]]) -> None:
    shard = turn.shard
    ours = [(row, each.content) for each in leased if (row := end_record_lease(shard, each.token))]
    ranges = [
        (
            chunk_identity(row.identity, remains.output_id, remains.after),
            chunk_identity(row.identity, remains.output_id, remains.last),
        )
        for row, remains in ours
    ]
    limit = _CHUNKS_AT_ONCE // (len(ours) or 1)
    pages = await first_between(turn.connection, ranges, limit)
    for (row, remains), page in zip(ours, pages, strict=True):
        for chunk in filter(None, map(shard.adopt, page)):
            shard.transition(chunk, None)
        if len(page) < limit:
            shard.transition(row, None)
        else:
            remains.after = number_in(page[-1].identity)
            reschedule_record(shard, row, row.ready_at, remains)
