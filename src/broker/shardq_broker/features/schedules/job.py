"""Fires the schedules of this shard's slots."""

import asyncio

from google.protobuf.empty_pb2 import Empty
from grpc import StatusCode

from shardq.v1 import task_pb2 as tasks
from shardq_broker.core.records import end_record_lease, reschedule_record
from shardq_broker.core.rows import blaming
from shardq_broker.features.schedules import rules
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.record_consumer import RecordConsumer
from shardq_broker.loop.turn import Turn
from shardq_cluster.errors import ApiError
from shardq_cluster.format.records import SCHEDULES
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Request
from shardq_cluster.v1.records_pb2 import ScheduleRecord

_ALIVE = (tasks.TASK_STATE_PENDING, tasks.TASK_STATE_LEASED, tasks.TASK_STATE_PARKED)


class Scheduler:
    def __init__(self, leader: Leader, peers: ShardClient) -> None:
        self._leader = leader
        self._peers = peers
        self._records = RecordConsumer(leader, SCHEDULES, ScheduleRecord, at_once=100)

    async def run_once(self) -> float:
        due = await self._records.next_records()
        records = [each.content for each in due]
        overlaps = await asyncio.gather(*map(self._overlaps, records))

        async def fire(turn: Turn) -> None:
            shard = turn.shard
            for each, record, overlapping in zip(due, records, overlaps, strict=True):
                if row := end_record_lease(shard, each.token):
                    if overlapping is None:
                        reschedule_record(shard, row, shard.now + SECOND // 4)
                    else:
                        with blaming(row):
                            rules.fire(shard, row, record, overlapping=overlapping)

        await self._leader.perform(fire)
        for schedule in [record.schedule for record in records if record.schedule.error]:
            text = f"Schedule {schedule.name} cannot fire: {schedule.error}."
            self._leader.problems.report("schedule", text, 1.5 * rules.RETRY_AFTER / SECOND)
        return 0

    async def _overlaps(self, record: ScheduleRecord) -> bool | None:
        """None if the last firing is out of reach, or still on its way."""
        if not rules.skips_overlap(record):
            return False

        async def is_in_outbox(turn: Turn) -> bool:
            await turn.load([record.last_parcel])
            return turn.shard.work.rows[record.last_parcel] is not None

        if await self._leader.perform(is_in_outbox):
            return None
        try:
            request = Request(subjects=[record.last_task], get=Empty())
            reply = await self._peers.call(request, repeatable=True, seconds=2, patience=0)
        except ApiError as error:
            return False if error.code == StatusCode.NOT_FOUND else None
        return reply.task.state in _ALIVE
