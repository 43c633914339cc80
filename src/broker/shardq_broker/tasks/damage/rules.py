"""A damaged row becomes a dead task, where people can see it. It must be loaded whole."""

from shardq.v1.task_pb2 import DEAD_REASON_DAMAGED, NewTask
from shardq_broker.core.records import revoke_lease
from shardq_broker.core.rows import CHILD, DEAD, HAS_SUCCESSOR, DamagedRow, Row
from shardq_broker.core.runs import finish, new_run
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import INTERNAL, identity_of, key_in_slot, slot_of
from shardq_cluster.format.records import DAMAGED
from shardq_cluster.v1.records_pb2 import Details

_WORKFLOW_WAITS = (
    ". It is a step, and its workflow still waits for it. Cancel that workflow before you "
    "redrive or delete this task; see 'Damaged rows' in the manual"
)


def set_aside(shard: Shard, before: Row, reason: str) -> None:
    revoke_lease(shard, before.identity)
    error = f"the broker set this aside: {reason}"
    if before.queue.startswith(INTERNAL):
        before = _as_task(shard, before)
    row = before.copy()
    try:
        details = row.read_details()
    except DamagedRow:
        details = Details(damaged=row.details or b"")
        if row.flags & CHILD:
            error += _WORKFLOW_WAITS
        # Without its details, it cannot tell its chain or its parent.
        before.flags = row.flags = 0
    details.shown.last_error = error
    row.write_details(details)
    # A successor that may be the cause must not start.
    row.flags &= ~HAS_SUCCESSOR
    finish(shard, before, row, DEAD, DEAD_REASON_DAMAGED)


def _as_task(shard: Shard, record: Row) -> Row:
    """Replace a record by a task in the same slot, with the record's bytes as its payload."""
    shard.transition(record, None)
    key = key_in_slot(f"{record.queue[1:]}-{shard.last_serial + 1}-", slot_of(record.identity))
    headers = {"record": record.identity[2:].decode(errors="replace").replace("\0", " ")}
    task = NewTask(queue=DAMAGED, payload=record.payload or b"", headers=headers)
    row = new_run(shard, identity_of(DAMAGED, "", key), task, shard.now)
    shard.transition(None, row)
    return row
