"""A damaged row becomes a dead task, where people can see it. It must be loaded whole."""

from shardq.v1.chain_service_pb2 import TaskRef
from shardq.v1.task_pb2 import DEAD_REASON_DAMAGED, NewTask
from shardq_broker.core.records import new_record, revoke_lease
from shardq_broker.core.rows import CHILD, DEAD, DONE, HAS_OUTPUT, HAS_SUCCESSOR, DamagedRow, Row
from shardq_broker.core.runs import finish, new_run
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import (
    INTERNAL,
    identity_in,
    identity_of,
    key_in_slot,
    names_of,
    slot_of,
)
from shardq_cluster.format.records import DAMAGED, ORPHANS
from shardq_cluster.v1.records_pb2 import Details


def set_aside(shard: Shard, before: Row, reason: str) -> None:
    revoke_lease(shard, before.identity)
    error = f"the broker set this aside: {reason}"
    if before.queue.startswith(INTERNAL):
        before = _as_task(shard, before)
    row = before.copy()
    try:
        details = row.read_details()
    except DamagedRow:
        may_be_step = row.flags & CHILD or row.lane > DONE
        details = Details(damaged=row.details or b"", traced=not may_be_step)
        # Without its details, it cannot tell its chain or its parent.
        before.flags = row.flags = row.flags & HAS_OUTPUT
    details.shown.last_error = error
    row.write_details(details)
    # A successor that may be the cause must not start.
    row.flags &= ~HAS_SUCCESSOR
    finish(shard, before, row, DEAD, DEAD_REASON_DAMAGED)


def may_be_orphan(row: Row) -> bool:
    """Its details were unreadable, and they may have named a parent. It needs its new ones."""
    if row.dead_reason() != DEAD_REASON_DAMAGED:
        return False
    details = row.read_details()
    return bool(details.damaged) and not details.traced


def search_identity(row: Row) -> bytes:
    return identity_in(slot_of(row.identity), ORPHANS, "", str(row.id))


def request_search(shard: Shard, row: Row) -> None:
    """The search's identity must be loaded."""
    if not shard.work.rows[identity := search_identity(row)]:
        queue, group, key = names_of(row.identity)
        ref = TaskRef(queue=queue, group=group, key=key)
        shard.transition(None, new_record(shard, identity, ref, shard.now))


def _as_task(shard: Shard, record: Row) -> Row:
    """Replace a record by a task in the same slot, with the record's bytes as its payload."""
    shard.transition(record, None)
    key = key_in_slot(f"{record.queue[1:]}-{shard.last_serial + 1}-", slot_of(record.identity))
    headers = {"record": record.identity[2:].decode(errors="replace").replace("\0", " ")}
    task = NewTask(queue=DAMAGED, payload=record.payload or b"", headers=headers)
    row = new_run(shard, identity_of(DAMAGED, "", key), task, shard.now)
    shard.transition(None, row)
    return row
