"""How a run of a task begins, waits and ends. The other rules are built from these."""

from shardq.limits import MAX_PAYLOAD_BYTES, MAX_PRIORITY, MAX_RESPONSE_BYTES
from shardq.v1.task_pb2 import (
    DEAD_REASON_ATTEMPTS_EXHAUSTED,
    DEAD_REASON_DAMAGED,
    DEAD_REASON_EXPIRED,
    NewTask,
    RunAgain,
    Task,
)
from shardq.v1.task_service_pb2 import RescheduleRequest
from shardq_broker.core.rows import (
    CHILD,
    DEAD,
    DEAD_REASON_SHIFT,
    DEMOTED,
    DONE,
    HAS_SUCCESSOR,
    HELD,
    KEPT,
    LAPSED,
    OF_LARGE_CHAIN,
    OF_TENANT,
    PARENT,
    PARKED,
    QUEUE_ATTEMPTS,
    STARTED,
    STEP,
    STEP_FLAGS,
    WAITING,
    Row,
    request_digest,
)
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import group_length_of
from shardq_cluster.format.times import LAST_INSTANT, micros
from shardq_cluster.v1.records_pb2 import Details

# Names, headers and errors, and the response's own framing.
_OTHER_FIELDS_BYTES = 64 << 10
_UNCHOSEN = (DEAD_REASON_ATTEMPTS_EXHAUSTED, DEAD_REASON_DAMAGED)


def later(now: int, delay: int) -> int:
    return min(now + max(delay, 0), LAST_INSTANT)


def due_time(request: NewTask | RunAgain | RescheduleRequest, now: int) -> int:
    when = request.WhichOneof("when")
    if when is None:
        return now
    return later(now, micros(request.delay) if when == "delay" else micros(request.due_time) - now)


def new_run(shard: Shard, identity: bytes, task: NewTask, due_at: int, topic: str = "") -> Row:
    """Takes an id and adds to the queue's totals, so the caller must store the row."""
    group_length = group_length_of(identity)
    payload, priority, headers = task.payload, task.priority, task.headers
    tenant, details = task.tenant.encode(), b""
    if headers or topic:
        details = Details(shown=Task(headers=headers, topic=topic)).SerializeToString()
    queue = shard.queue(task.queue)
    queue.totals.enqueued += 1
    expire_at = 0
    if task.HasField("expire_time"):
        expire_at = min(max(micros(task.expire_time), 1), LAST_INSTANT)
    return Row(
        identity=identity,
        queue=queue.name,
        id=shard.new_id(identity),
        lane=WAITING if group_length else MAX_PRIORITY - priority + (OF_TENANT if tenant else 0),
        ready_at=due_at,
        due_at=due_at,
        created_at=shard.now,
        expire_at=expire_at,
        alarm_at=expire_at,
        priority=priority,
        attempts=0,
        max_attempts=task.max_attempts if task.HasField("max_attempts") else QUEUE_ATTEMPTS,
        flags=0,
        group_length=group_length,
        completed_by=b"",
        tenant=tenant,
        created_by=request_digest(task.request_id.encode()) if task.request_id else 0,
        payload=payload,
        details=details,
        size=len(payload) + len(details),
    )


def fits_delivery(row: Row, payload_bytes: int) -> bool:
    """Whether the task, with such a payload and the largest signal, fits into a response.

    Only the results that a chain's step carries can make it too large.
    """
    if not row.flags & OF_LARGE_CHAIN:
        return True
    results = row.read_details().shown.chain.ByteSize()
    return results + payload_bytes + MAX_PAYLOAD_BYTES + _OTHER_FIELDS_BYTES <= MAX_RESPONSE_BYTES


def replace_run(shard: Shard, before: Row | None, row: Row) -> None:
    if before:
        row.completed_by = before.completed_by
        # The enqueue that took the key may have no other answer than this.
        if before.created_by and not shard.is_past_retention(before):
            row.created_by = before.created_by
    shard.transition(before, row)


def lane_for(shard: Shard, row: Row) -> int:
    limit = shard.queues[row.queue].policy.demote_after_attempts
    rank = MAX_PRIORITY - row.priority + (DEMOTED if 0 < limit <= row.attempts else 0)
    return rank + OF_TENANT if row.tenant else rank


def make_pending(shard: Shard, row: Row, due_at: int) -> None:
    """A grouped task that has not started waits until it is chosen as the group's head."""
    row.group_length = group_length_of(row.identity)
    waits = row.group_length and not row.flags & STARTED
    row.lane = WAITING if waits else lane_for(shard, row)
    row.ready_at = row.due_at = due_at
    row.alarm_at = row.expire_at
    if row.flags & HELD:
        # A parked row that is in its group would count as the group's head.
        row.lane, row.alarm_at, row.group_length = PARKED, 0, 0 if waits else row.group_length


def shown_id(row: Row) -> str:
    """The id that users see. A step keeps its own while its row gets new ones."""
    return row.read_details().shown.id or str(row.id)


def start_over(shard: Shard, row: Row, due_at: int, *, revived: bool = False) -> None:
    """Make `row`, with its details loaded, a new run of the same task."""
    details, former_id = row.read_details(), shown_id(row)
    shown = details.shown
    is_step = row.flags & STEP or shown.HasField("parent")
    shown.id = former_id if revived and is_step else ""
    shown.first_id = (shown.first_id or former_id) if revived else ""
    for name in ("last_error", "result", "result_headers", "signal"):
        shown.ClearField(name)
    for detail in ("history", "stopped", "cause", "succeeded"):
        details.ClearField(detail)
    details.first_created_at = details.first_created_at or row.created_at
    row.write_details(details)
    row.id, row.created_at, row.attempts = shard.new_id(row.identity), shard.now, 0
    kept = KEPT if row.flags & PARENT else 0
    row.flags &= STEP_FLAGS | CHILD | PARENT | HAS_SUCCESSOR | HELD | kept
    make_pending(shard, row, due_at)


def follow_with_successor(
    shard: Shard, before: Row, completed_by: bytes, *, continues: bool = False
) -> None:
    """It `continues` a run that it supersedes, or that has asked to run again."""
    earlier = before.read_details()
    successor = earlier.successor
    row = new_run(
        shard, before.identity, successor.task, max(successor.due_at, shard.now), successor.topic
    )
    row.completed_by, details = completed_by, row.read_details()
    row.created_by = before.created_by or row.created_by
    details.first_created_at = earlier.first_created_at or before.created_at
    details.origin_at = earlier.origin_at
    row.write_details(details)
    for hooks in shard.hooks_for(before):
        hooks.replaced(shard, before, row, continues=continues)
    shard.transition(before, row)


def finish(
    shard: Shard, before: Row, row: Row, lane: int, dead_reason: int = 0, *, uncaught: bool = False
) -> None:
    """End the run. `row` is a copy of `before`, with whatever else changes."""
    queue = shard.queues[row.queue]
    is_retained = queue.policy.retention_in(lane)
    lasting = LAPSED | STEP_FLAGS | PARENT | HELD
    if not (lane == DONE and row.flags & PARENT):
        lasting |= KEPT
    if lane == DEAD and is_retained and row.flags & HAS_SUCCESSOR and shard.is_under_way(row):
        lasting |= HAS_SUCCESSOR
    is_followed = row.flags & HAS_SUCCESSOR & ~lasting
    row.flags = row.flags & lasting | dead_reason << DEAD_REASON_SHIFT
    holds = queue.policy.hold_group_on_dead
    if holds is None:
        holds = (uncaught or dead_reason in _UNCHOSEN) and row.identity not in shard.called
        # Below level 3, a step would never hear that its workflow has moved on.
        holds = holds and (shard.cluster_level >= 3 or not before.flags & CHILD)
    if holds and lane == DEAD and row.group_length and row.lane != WAITING:
        row.flags |= STARTED
    else:
        row.group_length = 0
    row.lane, row.ready_at, row.alarm_at = lane, shard.now, 0
    for hooks in shard.hooks_for(before):
        hooks.finished(shard, before, row)
    # Damage can set aside a row that was dead already.
    for hooks in shard.hooks if lane == DEAD != before.lane else ():
        hooks.died(shard, row)
    if is_followed:
        # Await follows the identity into its successor.
        follow_with_successor(shard, before, row.completed_by)
        return
    if lane == DEAD:
        queue.totals.died += 1
    shard.note_ending(row)
    shard.transition(before, row if is_retained or row.flags & KEPT else None)


def must_run_to_end(shard: Shard, row: Row) -> bool:
    """A later run of its key waits for it, and for its retries."""
    return bool(row.flags & (CHILD | STEP)) or shard.is_under_way(row)


def retry(shard: Shard, before: Row, row: Row, due_at: int) -> None:
    """Go on with the run later, unless a successor supersedes it or it has expired."""
    if row.flags & HAS_SUCCESSOR and not must_run_to_end(shard, row):
        follow_with_successor(shard, before, row.completed_by, continues=True)
    elif 0 < row.expire_at <= shard.now and not shard.is_under_way(row):
        finish(shard, before, row, DEAD, DEAD_REASON_EXPIRED)
    else:
        row.flags |= STARTED
        make_pending(shard, row, due_at)
        shard.transition(before, row)
