"""A step's task: creating it, cancelling it, and telling its parent of its end.

A child in its parent's slot needs no message. For any other, each of the three is a parcel.
"""

from collections import defaultdict

from shardq.v1 import task_pb2 as api
from shardq_broker.core.records import content_of
from shardq_broker.core.rows import (
    CANCELLED,
    CHILD,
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
    """Its identity must be loaded."""
    identity, task = identity_of_child(child), child.task
    existing, problem = shard.retained(identity), ""
    if existing and (existing.lane < DONE or task.on_conflict <= api.ON_CONFLICT_KEEP):
        problem = f"queue {task.queue} already has a task with the step's key"
    elif shard.queue(task.queue).settings.deleting:
        problem = f"queue {task.queue} is being deleted"
    if problem:
        step = api.FlowStep(key=task.key, state=api.TASK_STATE_DEAD, error=problem)
        parent = identity_of_parent(child.parent)
        send_items(
            shard, identity, slot_of(parent), "endings", [Ending(parent=child.parent, step=step)]
        )
        return
    row = new_run(shard, identity, task, due_time(task, shard.now))
    details = row.read_details()
    details.shown.parent.CopyFrom(child.parent)
    row.write_details(details)
    row.flags = CHILD
    replace_run(shard, shard.work.rows[identity], row)


def cancel_child(shard: Shard, child: Child) -> None:
    """Its identity must be loaded, with its details. Another task may have that key by now."""
    row = shard.work.rows[identity_of_child(child)]
    if row and row.flags & CHILD and row.read_details().shown.parent == child.parent:
        edits.cancel(shard, row)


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


def end_step(shard: Shard, ending: Ending) -> None:
    """An entry ends once. An ending for a record that has gone is dropped."""
    parent, row = [shard.work.rows[identity] for identity in rows_for_ending(ending)]
    if not (parent and row and parent.flags & PARENT):
        return
    record, entry = Record(shard, parent), content_of(row, api.FlowStep)
    is_open = entry.state == api.TASK_STATE_PENDING and entry.key == ending.step.key
    if is_open and record.flow.id == ending.parent.flow_id:
        entry.MergeFrom(ending.step)
        record.flow.open -= 1
        record.put_event(row.identity, entry)
        record.save()
