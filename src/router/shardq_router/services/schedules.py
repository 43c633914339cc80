"""AdminService's calls on schedules."""

import secrets
from contextlib import suppress
from itertools import islice
from typing import Final

from google.protobuf.empty_pb2 import Empty

from shardq.v1 import admin_service_pb2 as api
from shardq.v1.schedule_pb2 import Misfire, Overlap, Schedule
from shardq_cluster.errors import Invalid
from shardq_cluster.format.records import SCHEDULES, schedule_identity
from shardq_cluster.format.times import timestamp, wall_clock
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ListRecords, Request
from shardq_cluster.v1.records_pb2 import ScheduleRecord
from shardq_cluster.values.ticks import check_steps, cron_warning, first_tick, ticks_from
from shardq_cluster.values.time_fields import mend_durations
from shardq_router.reports.paging import list_records
from shardq_router.requests import validate

_CRON_BYTES = 1000
_SET_BY_SERVER: Final = (
    "next_fire_times",
    "last_fire_time",
    "paused",
    "pause_time",
    "skipped",
    "warning",
)


class ScheduleCalls:
    _shards: ShardClient

    async def PutSchedule(self, request: api.PutScheduleRequest) -> api.PutScheduleResponse:
        schedule = request.schedule
        subjects = _subjects(schedule.name)
        _check(schedule)
        payload_bytes, queue = len(schedule.task.payload), schedule.task.queue
        self._shards.topology.max_payloads.check(payload_bytes, queue, "task.payload")
        for field in _SET_BY_SERVER:
            schedule.ClearField(field)
        if request.dry_run:
            record = ScheduleRecord(schedule=schedule, next_at=first_tick(schedule, wall_clock()))
            return api.PutScheduleResponse(schedule=_show(record.SerializeToString()))
        reply = await self._shards.call(
            Request(subjects=subjects, put_schedule=schedule), repeatable=True
        )
        return api.PutScheduleResponse(schedule=_show(reply.record))

    async def GetSchedule(self, request: api.GetScheduleRequest) -> api.GetScheduleResponse:
        asked = Request(subjects=_subjects(request.name), get=Empty())
        reply = await self._shards.call(asked, repeatable=True)
        return api.GetScheduleResponse(schedule=_show(reply.task.payload))

    async def DeleteSchedule(
        self, request: api.DeleteScheduleRequest
    ) -> api.DeleteScheduleResponse:
        asked = Request(subjects=_subjects(request.name), delete_schedule=Empty())
        asked.request_id = validate.request_id_of(request)
        return api.DeleteScheduleResponse(schedule=_show((await self._shards.call(asked)).record))

    async def PauseSchedule(self, request: api.PauseScheduleRequest) -> api.PauseScheduleResponse:
        return api.PauseScheduleResponse(schedule=await self._set_paused(request.name, paused=True))

    async def ResumeSchedule(
        self, request: api.ResumeScheduleRequest
    ) -> api.ResumeScheduleResponse:
        schedule = await self._set_paused(request.name, paused=False)
        return api.ResumeScheduleResponse(schedule=schedule)

    async def _set_paused(self, name: str, *, paused: bool) -> Schedule:
        asked = Request(subjects=_subjects(name), pause_schedule=paused)
        return _show((await self._shards.call(asked, repeatable=True)).record)

    async def FireSchedule(self, request: api.FireScheduleRequest) -> api.FireScheduleResponse:
        subjects = _subjects(request.name)
        validate.check_key(request.request_id, "request_id")
        request.request_id = request.request_id or secrets.token_hex(16)
        asked = Request(subjects=subjects, fire_schedule=request)
        reply = await self._shards.call(asked, repeatable=True)
        return api.FireScheduleResponse(
            schedule=_show(reply.record),
            queue=reply.task.queue,
            group=reply.task.group,
            key=reply.task.key,
            repeated=not reply.count,
        )

    async def ListSchedules(self, request: api.ListSchedulesRequest) -> api.ListSchedulesResponse:
        asked = ListRecords(queue=SCHEDULES)
        found, token, missing = await list_records(self._shards, asked, request, _show)
        return api.ListSchedulesResponse(
            schedules=found, next_page_token=token, unreachable_shards=missing
        )


def _subjects(name: str) -> list[bytes]:
    validate.check_queue(name, "name")
    return [schedule_identity(name)]


def _check(schedule: Schedule) -> None:
    validate.check_size(len(schedule.cron.encode()), "cron", _CRON_BYTES)
    first_tick(schedule, wall_clock())
    check_steps(schedule.cron)
    if schedule.misfire not in Misfire.values() or schedule.overlap not in Overlap.values():
        raise Invalid("misfire or overlap is not a value of its enum")
    task = schedule.task
    if task.key or task.HasField("due_time") or task.HasField("expire_time"):
        raise Invalid("task must have no key, due_time or expire_time: each tick sets its own")
    task.key = schedule.name
    try:
        validate.check_task(task, task.ByteSize())
    except Invalid as invalid:
        raise invalid.within("task") from None
    task.key = ""


def _show(data: bytes) -> Schedule:
    record = ScheduleRecord.FromString(data)
    ticks = islice(ticks_from(record.schedule, record.next_at), 0 if record.schedule.paused else 5)
    record.schedule.warning = cron_warning(record.schedule.cron)
    # This host may lack the schedule's time zone, which must not hide the other schedules.
    with suppress(Invalid):
        for tick in ticks:
            record.schedule.next_fire_times.append(timestamp(tick))
    return mend_durations(record.schedule)
