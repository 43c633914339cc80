"""A step's task: creating it, cancelling it, and telling its parent of its end.

A child in its parent's slot needs no message. For any other, each of the three is a parcel.
"""

from collections import defaultdict
from collections.abc import Iterable

from shardq.v1 import task_pb2 as api
from shardq_broker.core.records import content_of
from shardq_broker.core.rows import (
    CANCELLED,
    CHILD,
    DEAD,
    DEAD_REASON_MASK,
    DEAD_REASON_SHIFT,
    DONE,
    PARENT,
    Row,
)
from shardq_broker.core.runs import due_time, new_run, replace_run
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import STATE_OF_LANE
from shardq_broker.features.forwarding.outbox import send_items
from shardq_broker.features.workflows.record import Record, entry_identity
from shardq_broker.tasks.edit import rules as edits
from shardq_cluster.format.identity import identity_of, names_of, slot_of
from shardq_cluster.v1.records_pb2 import Child, Ending


def identity_of_child(child: Child) -> bytes:
    return identity_of(child.task.queue, child.task.group, child.task.key)


def identity_of_parent(parent: api.Parent) -> bytes:
    return identity_of(parent.queue, parent.group, parent.key)


def start_children(shard: Shard, parent: bytes, children: list[Child]) -> None:
    by_slot = defaultdict(list)
    for child in children:
        identity = identity_of_child(child)
        if slot_of(identity) == slot_of(parent) and shard.work.rows.get(identity, ...) is None:
            create_child(shard, child)
        else:
            by_slot[slot_of(identity)].append(child)
    for slot, some in by_slot.items():
        send_items(shard, parent, slot, "children", some)


def create_child(shard: Shard, child: Child) -> None:
    """Its identity must be loaded, with its details."""
    identity, task = identity_of_child(child), child.task
    existing, problem = shard.retained(identity), ""
    if existing and existing.read_details().shown.parent == child.parent:
        # The parent was revived or restored, and asks for this step again. A failure is replaced.
        if existing.lane <= DONE:
            _reclaim(shard, existing)
            return
    elif existing and (existing.lane < DONE or task.on_conflict <= api.ON_CONFLICT_KEEP):
        problem = f"queue {task.queue} already has a task with the step's key"
    if shard.queue(task.queue).settings.deleting:
        problem = f"queue {task.queue} is being deleted"
    if problem:
        step = api.FlowStep(key=task.key, state=api.TASK_STATE_DEAD, error=problem)
        _send_ending(shard, identity, Ending(parent=child.parent, step=step))
        return
    row = new_run(shard, identity, task, due_time(task, shard.now))
    details = row.read_details()
    details.shown.parent.CopyFrom(child.parent)
    row.write_details(details)
    row.flags = CHILD
    replace_run(shard, shard.work.rows[identity], row)


def _reclaim(shard: Shard, before: Row) -> None:
    """The step's task has succeeded or runs, so its parent hears of that run."""
    if before.lane == DONE:
        _send_ending(shard, before.identity, ending_of(before))
    else:
        row = before.copy()
        row.flags |= CHILD
        shard.transition(before, row)


def _send_ending(shard: Shard, cause: bytes, ending: Ending) -> None:
    send_items(shard, cause, slot_of(identity_of_parent(ending.parent)), "endings", [ending])


def cancel_child(shard: Shard, child: Child) -> bool:
    """False if no task with its key is that step. It must be loaded, with its details."""
    row = shard.work.rows[identity_of_child(child)]
    if row and row.flags & CHILD and row.read_details().shown.parent == child.parent:
        edits.cancel(shard, row)
        return True
    if row and _has_lost_its_parent(row):
        step = ending_of(row).step
        _send_ending(shard, row.identity, Ending(parent=child.parent, step=step))
        return True
    return False


def _has_lost_its_parent(row: Row) -> bool:
    """It was set aside with unreadable details, so it could not report its end unasked."""
    reason = row.flags >> DEAD_REASON_SHIFT & DEAD_REASON_MASK
    return (
        row.lane == DEAD
        and reason == api.DEAD_REASON_DAMAGED
        and not row.read_details().shown.HasField("parent")
    )


def ending_of(child: Row) -> Ending:
    """The child needs its details."""
    shown = child.read_details().shown
    step = api.FlowStep(key=names_of(child.identity)[2], state=STATE_OF_LANE[child.lane])
    if child.lane == DONE:
        step.result = shown.result
        step.result_headers.update(shown.result_headers)
    elif child.lane == CANCELLED:
        step.error = "the step was cancelled or deleted"
    elif child.flags >> DEAD_REASON_SHIFT & DEAD_REASON_MASK == api.DEAD_REASON_EXPIRED:
        step.error = "the step expired"
    else:
        step.error = shown.last_error
    return Ending(parent=shown.parent, step=step)


def rows_for_ending(ending: Ending) -> list[bytes]:
    """The parent and the entry."""
    parent = identity_of_parent(ending.parent)
    return [parent, entry_identity(slot_of(parent), ending.parent.flow_id, ending.parent.step)]


def end_steps(shard: Shard, endings: Iterable[Ending]) -> None:
    """An entry ends once. An ending for a record that has gone is dropped."""
    rows, by_parent = shard.work.rows, defaultdict(list)
    for ending in endings:
        by_parent[identity_of_parent(ending.parent)].append(ending)
    for identity, some in by_parent.items():
        if not ((parent := rows[identity]) and parent.flags & PARENT):
            continue
        record = Record(shard, parent)
        revision = record.flow.revision
        for ending in some:
            if ending.parent.flow_id == record.flow.id:
                _end_step(record, rows[record.identity_of(ending.parent.step)], ending.step)
        if record.flow.revision > revision:
            record.save()


def _end_step(record: Record, row: Row | None, end: api.FlowStep) -> None:
    entry = content_of(row, api.FlowStep)
    if row and entry.state == api.TASK_STATE_PENDING and entry.key == end.key:
        entry.MergeFrom(end)
        record.flow.open -= 1
        record.put_event(row.identity, entry)
