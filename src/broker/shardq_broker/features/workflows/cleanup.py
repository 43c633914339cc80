"""Cancelling a cancelled parent's steps, and erasing the record of one that has gone."""

from shardq.v1 import task_pb2 as api
from shardq_broker.core.records import content_of, new_record
from shardq_broker.core.rows import CANCELLED, CANCELLING, DONE, Row
from shardq_broker.core.shard import Shard
from shardq_broker.features.workflows.children import identity_of_parent
from shardq_broker.features.workflows.record import Record
from shardq_cluster.format.identity import identity_in, slot_of
from shardq_cluster.format.records import CLEANUPS
from shardq_cluster.v1.records_pb2 import Child, Cleanup


def request_cleanup(shard: Shard, parent: Row, *, erase: bool) -> None:
    """The parent needs its details. A record may be long, so a job goes through it."""
    record = Record(shard, parent)
    # What a workflow leaves open when it is done goes on running.
    is_done = parent.lane == DONE or parent.id in shard.work.completed_parents
    cancel = bool(record.flow.open) and not is_done
    if cancel or erase:
        cleanup = Cleanup(parent=record.as_parent(), cancel=cancel, erase=erase)
        identity = identity_in(slot_of(parent.identity), CLEANUPS, "", str(shard.last_serial + 1))
        shard.transition(None, new_record(shard, identity, cleanup, shard.now))


def is_revived(shard: Shard, cleanup: Cleanup) -> bool:
    """The parent must be loaded, with its details."""
    row = shard.work.rows[identity_of_parent(cleanup.parent)]
    if not row or row.lane == CANCELLED or row.flags & CANCELLING:
        return False
    return row.read_details().shown.flow.id == cleanup.parent.flow_id


def clean(shard: Shard, cleanup: Cleanup, entries: list[Row]) -> list[Child]:
    """Returns the children to cancel. An open entry is small, so it was read with its payload."""
    children = []
    for row in entries:
        if cleanup.cancel and row.payload is not None:
            entry = content_of(row, api.FlowStep)
            if entry.kind == api.FLOW_STEP_KIND_TASK and entry.state == api.TASK_STATE_PENDING:
                task = api.NewTask(queue=entry.queue, key=entry.key, group=entry.group)
                children.append(Child(task=task, parent=cleanup.parent))
                children[-1].parent.step = entry.name
        if cleanup.erase:
            shard.transition(row, None)
    return children
