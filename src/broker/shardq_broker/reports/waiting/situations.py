"""One task's own reasons to wait: its state, its time, its group and its steps."""

from shardq.limits import MAX_STEP_NAME_BYTES
from shardq.v1 import task_pb2 as api
from shardq.v1.chain_service_pb2 import Chain
from shardq_broker.core.records import content_of
from shardq_broker.core.rows import (
    BACKING_OFF,
    DEMOTED,
    HELD,
    OF_TENANT,
    PARKED,
    WAITING,
    Row,
)
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import describe
from shardq_broker.features.chains.rules import present_step
from shardq_broker.features.workflows.record import signal_identity
from shardq_broker.features.workflows.stretches import stretches_to_read
from shardq_broker.store import reads
from shardq_broker.store.listings import Readers
from shardq_broker.store.session import Connection
from shardq_broker.store.situations import maybe_open_entries, payload_starts
from shardq_broker.tasks.edit.commands import no_such_task
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import LinkCall
from shardq_cluster.format.identity import names_of, slot_of
from shardq_cluster.format.records import CHAINS
from shardq_cluster.format.times import micros
from shardq_cluster.v1.link_pb2 import Reply, Situation

_OLDEST_STEPS, _MOST_STEPS = 4, 8
_MOST_EVENTS = 1000
_NOT_NEEDED = "payload", "result", "history", "headers", "result_headers", "signal", "progress"


async def read_situation(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    shard, [identity] = leader.shard, call.subjects
    if not shard.slots.serves(identity):
        return Reply(again=True)
    situation = None
    async with readers.connection() as connection:
        if row := await _read_row(shard, connection, identity):
            situation = await _situation_of(shard, connection, row, leader.clock.now())
    if not shard.slots.serves(identity):
        return Reply(again=True)
    return Reply(situation=situation) if situation else no_such_task(identity).as_reply()


async def _read_row(shard: Shard, connection: Connection, identity: bytes) -> Row | None:
    rows = await reads.rows_named(connection, [identity])
    if lease := shard.leases.by_identity.get(identity):
        rows = [lease.row.copy()]
    for row in rows:
        is_chain = row.queue == CHAINS
        if row.details is None or (is_chain and row.payload is None):
            await reads.fill_bodies(connection, [row], payloads=is_chain)
        is_stored = row.details is not None and row.queue in shard.queues
        if is_stored and not shard.is_past_retention(row):
            return row
    return None


async def _situation_of(shard: Shard, connection: Connection, row: Row, now: int) -> Situation:
    situation = Situation(
        task=describe(shard, row),
        now=now,
        backing_off=bool(row.flags & BACKING_OFF),
        demoted=DEMOTED <= row.lane - (OF_TENANT if row.lane < 0 else 0) < WAITING,
        held=bool(row.flags & HELD),
    )
    for name in _NOT_NEEDED:
        situation.task.ClearField(name)  # type: ignore[arg-type]
    if situation.task.HasField("chain"):
        situation.task.chain.ClearField("results")
    if row.lane == WAITING:
        for head in await reads.first_in_groups(connection, {row.identity[: row.group_length]: 1}):
            if head.identity != row.identity:
                front = situation.in_front
                front.queue, front.group, front.key = names_of(head.identity)
    if row.queue == CHAINS:
        _add_chain(situation, content_of(row, Chain))
    elif row.lane == PARKED and not situation.held:
        await _add_wait(connection, situation, row)
    return situation


def _add_chain(situation: Situation, chain: Chain) -> None:
    situation.task.tenant, situation.task.last_error = chain.tenant, chain.error
    situation.chain_queues.extend({step.queue for step in chain.steps})
    if (step := present_step(chain)) and step.HasField("task"):
        task = step.task
        situation.open_steps.add(name=step.name, queue=task.queue, key=task.key, group=task.group)


async def _add_wait(connection: Connection, situation: Situation, row: Row) -> None:
    details = row.read_details()
    flow, entries = details.shown.flow, list[api.FlowStep]()
    for revisions in stretches_to_read(details) if flow.open else ():
        found = map(
            api.FlowStep.FromString, await maybe_open_entries(connection, flow.id, revisions)
        )
        entries += [entry for entry in found if entry.state == api.TASK_STATE_PENDING]
        if len(entries) >= flow.open:
            break
    timers = [micros(it.finish_time) for it in entries if it.kind == api.FLOW_STEP_KIND_TIMER]
    situation.open_steps.extend(_sample([entry for entry in entries if entry.queue]))
    situation.open_timers = max(details.open_timers, len(timers))
    situation.plain_park = not details.flow_state.HasField("wait")
    timeout = row.alarm_at if row.alarm_at != row.expire_at else 0
    situation.wakes_at = timeout if situation.plain_park else min(timers, default=0)
    if awaited := details.flow_state.wait.signals:
        # A wait for several things goes on after one of them has come.
        events = range(flow.waited_after + 1, flow.events + 1)[-_MOST_EVENTS:]
        since = [signal_identity(slot_of(row.identity), flow.id, event) for event in events]
        starts = await payload_starts(connection, since, MAX_STEP_NAME_BYTES + 8) if since else []
        for name in awaited:
            named = api.FlowStep(name=name).SerializeToString()
            if not any(start.startswith(named) for start in starts):
                situation.missing_signals.append(name)


def _sample(steps: list[api.FlowStep]) -> list[api.FlowStep]:
    """A stuck step soon becomes the oldest. Most causes are a queue's, so each queue has one."""
    chosen = steps[:_OLDEST_STEPS]
    for step in steps[_OLDEST_STEPS:]:
        if len(chosen) < _MOST_STEPS and all(step.queue != each.queue for each in chosen):
            chosen.append(step)
    return chosen
