"""Starting and stopping bulk operations, and applying a batch of one."""

from shardq.v1 import admin_service_pb2 as api
from shardq.v1.chain_service_pb2 import Chain
from shardq_broker.core.deleting import count_deletable
from shardq_broker.core.reach import Followed, is_old_enough, total_of
from shardq_broker.core.records import content_of, revoke_lease
from shardq_broker.core.rows import DONE, ID_BYTES, Row
from shardq_broker.features.chains import rules as chains
from shardq_broker.features.operations import rules
from shardq_broker.features.settings.commands import publish_settings, settings_at_home
from shardq_broker.tasks.cascade.commands import cascade
from shardq_broker.tasks.damage.commands import is_being_traced
from shardq_broker.tasks.edit.commands import load_revival, load_task
from shardq_broker.tasks.edit.operation import act, act_if_matching, with_cause
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.format.records import CHAINS, SCHEDULES, home_of, operation_identity
from shardq_cluster.link.outcomes import AGAIN, APPLIED, ASK_PARENT, PARENT_ENDED, UNCHANGED
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import QueueSettings, ScheduleRecord


async def start(turn: Turn, call: LinkCall) -> Reply:
    shard, identity, operation = turn.shard, call.subjects[0], call.request.start_operation
    if not await turn.load_whole(identity):
        return Reply(again=True)
    reply = Reply()
    if operation.kind == api.OPERATION_KIND_DELETE_QUEUE:
        name = operation.filter.queue
        if (settings := await settings_at_home(turn, home_of(name))) is None:
            return Reply(again=True)
        if settings.deleting:
            identity = operation_identity(settings.deleting)
            await turn.load([identity])
        # A repeated request may find its own deletion over.
        elif not shard.retained(identity):
            emptied = QueueSettings(queue=api.Queue(name=name), deleting=operation.id)
            settings = await publish_settings(turn, home_of(name), emptied, settings.version)
        reply.settings.append(settings)
    row = shard.retained(identity) or rules.create(shard, identity, operation)
    await turn.load_bodies_regardless([row], payloads=True)
    reply.record = row.payload or b""
    return reply


async def stop(turn: Turn, call: LinkCall) -> Reply:
    if not (row := await load_task(turn, call.subjects[0])):
        return Reply(again=True)
    return Reply(record=rules.stop(turn.shard, row).SerializeToString())


async def apply(turn: Turn, call: LinkCall) -> Reply:
    shard, subjects = turn.shard, call.subjects
    identities = [subject[:-ID_BYTES] for subject in subjects]
    await turn.load(identities)
    rows = [shard.work.rows[identity] for identity in identities]
    if has_chains := any(row and row.queue == CHAINS for row in rows):
        # A step may have finished earlier in this turn, so its chain catches up first.
        await cascade(turn)
        rows = [shard.work.rows[identity] for identity in identities]
    ready = await turn.load_bodies(rows[: count_deletable(rows)], payloads=has_chains)
    reply = Reply()
    outcomes = [await _apply_to(turn, each, call.request.apply, reply) for each in subjects[:ready]]
    if call.caller.level < 3:
        # It would skip these steps, since it asks no parent. So it waits until it is upgraded.
        outcomes = [AGAIN if outcome == ASK_PARENT else outcome for outcome in outcomes]
    reply.outcomes = bytes(outcomes).ljust(len(subjects), bytes([AGAIN]))
    reply.page.followed.update(total_of(shard, call.request.apply))
    return reply


async def _apply_to(turn: Turn, subject: bytes, operation: api.Operation, reply: Reply) -> int:
    shard = turn.shard
    if not shard.slots.serves(subject):
        return AGAIN
    if (record := shard.work.rows[subject[:-ID_BYTES]]) and record.queue == CHAINS:
        return await _erase_chain(turn, record, operation)
    if record and record.queue == SCHEDULES:
        return await _erase_schedule(turn, record, operation)
    if not (row := rules.found_again(shard, subject, operation)):
        return UNCHANGED
    if await is_being_traced(turn, row):
        return AGAIN
    is_revival = operation.kind == api.OPERATION_KIND_RETRY and row.lane >= DONE
    if is_revival and row.lane == DONE and row.read_details().shown.HasField("parent"):
        # A replay of its workflow has steps of its own, so the work would be done twice.
        return PARENT_ENDED
    if is_revival and (order := await load_revival(turn, row)):
        reply.revivals.add(subject=subject, order=order)
        return ASK_PARENT
    if not act(shard, row, operation):
        return UNCHANGED
    if operation.kind != api.OPERATION_KIND_RETRY:
        shard.states.of(Followed).add(operation)
    return APPLIED


async def _erase_chain(turn: Turn, row: Row, operation: api.Operation) -> int:
    shard = turn.shard
    await turn.load_bodies_regardless([row], payloads=True)
    chain = content_of(row, Chain)
    if operation.filter.tenant not in ("", chain.tenant) or not is_old_enough(row, operation):
        return UNCHANGED
    await turn.load(identities := chains.tasks_of(chain))
    tasks = list(filter(None, map(shard.work.rows.get, identities)))
    await turn.load_bodies_regardless(tasks, payloads=False)
    for task in tasks:
        # A step that is a workflow passes the operation on to its own steps.
        act_if_matching(shard, task, operation)
    chains.erase(shard, with_cause(shard, row, operation), [])
    return APPLIED


async def _erase_schedule(turn: Turn, row: Row, operation: api.Operation) -> int:
    await turn.load_bodies_regardless([row], payloads=True)
    tenant = content_of(row, ScheduleRecord).schedule.task.tenant
    if tenant != operation.filter.tenant or not is_old_enough(row, operation):
        return UNCHANGED
    revoke_lease(turn.shard, row.identity)
    turn.shard.transition(row, None)
    return APPLIED


async def compact_journal(turn: Turn, call: LinkCall) -> Reply:
    turn.must_commit = turn.shard.work.wants_snapshot = True
    return Reply()
