"""GetTask, Reschedule and Cancel."""

from shardq.protocol.reasons import Reason
from shardq_broker.core.answers import answer_identity
from shardq_broker.core.rows import CANCELLING, DEAD, DONE, Row
from shardq_broker.core.runs import due_time
from shardq_broker.core.views import describe, state_name
from shardq_broker.tasks.damage.commands import is_being_traced
from shardq_broker.tasks.edit import rules
from shardq_broker.tasks.edit.preconditions import require_expected
from shardq_broker.tasks.edit.referral import ask_parent, revival_of
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.errors import NotFound, WrongState, quoted
from shardq_cluster.format.identity import INTERNAL, names_of
from shardq_cluster.format.times import duration
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import Order


async def load_task(turn: Turn, identity: bytes, *, payload: bool = True) -> Row | None:
    """A loaded task or record, with its body. None if the caller must ask again."""
    if not turn.shard.slots.serves(identity):
        return None
    row = turn.shard.retained(identity)
    if row is None:
        raise no_such_task(identity)
    return row if await turn.load_bodies([row], payloads=payload) else None


def no_such_task(identity: bytes) -> NotFound:
    queue, group, key = names_of(identity)
    if queue.startswith(INTERNAL):
        on = f" on {quoted(group)}" if group else ""
        return NotFound(f"there is no {queue[1:]} {quoted(key)}{on}")
    within = f" of group {quoted(group)}" if group else ""
    return NotFound(f"queue {queue} has no task {quoted(key)}{within}")


async def load_expected(turn: Turn, call: LinkCall) -> Row | None:
    """As `load_task`, for a change that may have a precondition."""
    row = await load_task(turn, call.subjects[0])
    if row and call.request.HasField("expect"):
        require_expected(describe(turn.shard, row), call.request.expect)
    return row


async def load_revival(turn: Turn, row: Row) -> Order | None:
    """What to ask for, if this finished task can be revived only by a parent."""
    for feature in turn.features:
        row = await feature.revived_through(turn, row)
    return revival_of(row)


async def get(turn: Turn, call: LinkCall) -> Reply:
    row = await load_task(turn, call.subjects[0])
    return Reply(task=describe(turn.shard, row)) if row else Reply(again=True)


async def get_after_enqueue(turn: Turn, call: LinkCall) -> Reply:
    """As `get`. With a request id, the task is found only once that enqueue has been applied."""
    [identity], request_id = call.subjects, call.request.request_id
    if request_id and turn.shard.slots.serves(identity):
        await turn.load([answer := answer_identity(identity, "enqueue", request_id)])
        if not turn.shard.retained(answer):
            queue, _, key = names_of(identity)
            raise NotFound(f"queue {queue} has not had this enqueue of the task {quoted(key)}")
    return await get(turn, call)


async def reschedule(turn: Turn, call: LinkCall) -> Reply:
    shard, request = turn.shard, call.request.reschedule
    if not (before := await load_expected(turn, call)) or await is_being_traced(turn, before):
        return Reply(again=True)
    due_at = due_time(request, shard.now)
    if before.lane > DONE and (order := await load_revival(turn, before)):
        order.when.delay.CopyFrom(duration(due_at - shard.now))
        return ask_parent(shard, before, order)
    if not (row := rules.reschedule(shard, before, due_at)):
        if before.flags & CANCELLING:
            raise WrongState(
                "the task is cancelled but still leased; revive it once the lease ends",
                Reason.STILL_LEASED,
            )
        state = state_name(shard, before)
        raise WrongState(f"the task is {state}; it must be pending, dead or cancelled")
    return Reply(task=describe(shard, row))


async def cancel(turn: Turn, call: LinkCall) -> Reply:
    if not (row := await load_expected(turn, call)) or await is_being_traced(turn, row):
        return Reply(again=True)
    # Only a dead workflow's successor was waiting for this.
    row = rules.cancel(turn.shard, row, keep_successor=row.lane == DEAD)
    return Reply(task=describe(turn.shard, row))
