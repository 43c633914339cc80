"""Schedules. A tick's task and the step to the next tick commit together, so it fires once."""

from shardq.v1 import schedule_pb2 as api
from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.clock import LARGE_STEP
from shardq_broker.core.records import content_of, new_record, reschedule_record, revoke_lease
from shardq_broker.core.rows import Row
from shardq_broker.core.runs import later
from shardq_broker.core.shard import Shard
from shardq_broker.features.forwarding.outbox import send_tasks
from shardq_cluster.errors import Invalid
from shardq_cluster.format.identity import identity_of, slot_of
from shardq_cluster.format.times import SECOND, micros, timestamp
from shardq_cluster.v1.records_pb2 import ScheduleRecord
from shardq_cluster.values.ticks import firing_key, first_tick, ticks_from

RETRY_AFTER = 10 * SECOND
_MISSED_AFTER = 5 * SECOND
_TICKS_AT_ONCE = 500
# For each of the many schedules that may share a turn after an outage.
_FIRINGS_AT_ONCE = 50
_BYTES_AT_ONCE = 256 << 10


def put(shard: Shard, identity: bytes, schedule: api.Schedule) -> ScheduleRecord:
    before = shard.work.rows[identity]
    record = content_of(before, ScheduleRecord)
    old = record.schedule
    if _timing(old) != _timing(schedule):
        record.next_at, record.catching_up = first_tick(schedule, shard.now), False
    if old.HasField("last_fire_time"):
        schedule.last_fire_time.CopyFrom(old.last_fire_time)
    old.CopyFrom(schedule)
    old.error = ""
    revoke_lease(shard, identity)
    shard.transition(before, new_record(shard, identity, record, record.next_at))
    return record


def skips_overlap(record: ScheduleRecord) -> bool:
    skips = record.schedule.overlap != api.OVERLAP_ALLOW
    return skips and bool(record.last_task) and not record.catching_up


def fire(shard: Shard, row: Row, record: ScheduleRecord, *, overlapping: bool) -> None:
    schedule = record.schedule
    try:
        # This also finds a time zone that the broker's machine lacks.
        soonest = first_tick(schedule, shard.now + LARGE_STEP)
    except Invalid as invalid:
        schedule.error = str(invalid)
        reschedule_record(shard, row, shard.now + RETRY_AFTER, record)
        return
    schedule.error = ""
    if record.next_at > soonest + micros(schedule.every):
        # It was set by a clock that was far ahead.
        record.next_at = first_tick(schedule, shard.now)
    makes_up = schedule.misfire == api.MISFIRE_ALL
    most = _TICKS_AT_ONCE
    if makes_up:
        most = min(_FIRINGS_AT_ONCE, _BYTES_AT_ONCE // (schedule.task.ByteSize() + 1) + 1)
    ticks: list[int] = []
    for tick in ticks_from(schedule, record.next_at):
        if tick > shard.now or len(ticks) == most:
            record.next_at = tick
            break
        ticks.append(tick)
    behind = record.next_at <= shard.now
    record.catching_up = behind and not overlapping
    if overlapping or (behind and not makes_up):
        ticks = []
    elif schedule.misfire == api.MISFIRE_SKIP:
        ticks = [tick for tick in ticks[-1:] if shard.now - tick <= _MISSED_AFTER]
    elif not makes_up:
        ticks = ticks[-1:]
    if ticks:
        tasks = [_firing(schedule, tick) for tick in ticks]
        record.last_task = identity_of(tasks[-1].queue, tasks[-1].group, tasks[-1].key)
        record.last_parcel = send_tasks(shard, row.identity, tasks)[slot_of(record.last_task)]
        schedule.last_fire_time.CopyFrom(timestamp(ticks[-1]))
    reschedule_record(shard, row, record.next_at, record)


def _timing(schedule: api.Schedule) -> tuple[str, int, str]:
    return schedule.cron, micros(schedule.every), schedule.time_zone


def _firing(schedule: api.Schedule, tick: int) -> NewTask:
    task = NewTask()
    task.CopyFrom(schedule.task)
    task.key = firing_key(schedule, tick)
    task.due_time.CopyFrom(timestamp(later(tick, micros(schedule.task.delay))))
    return task
