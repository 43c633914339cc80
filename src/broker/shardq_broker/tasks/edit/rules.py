"""Moving, reviving and cancelling a task by its key. The row needs its details."""

from shardq_broker.core.rows import (
    BACKING_OFF,
    CANCELLED,
    CANCELLING,
    DEAD,
    DONE,
    HAS_SUCCESSOR,
    PARENT,
    PARKED,
    STARTED,
    Row,
)
from shardq_broker.core.runs import finish, make_pending, start_over
from shardq_broker.core.shard import Shard
from shardq_broker.features.workflows.record import forget_record, rerun_failures, stop_waiting


def reschedule(shard: Shard, before: Row, due_at: int) -> Row | None:
    """The task as it then stands, or None if its state does not allow it."""
    if before.lane in (PARKED, DONE) or before.identity in shard.leases.by_identity:
        return None
    if before.lane > DONE:
        return revive(shard, before, due_at)
    row = before.copy()
    row.flags &= ~BACKING_OFF
    make_pending(shard, row, due_at)
    shard.transition(before, row)
    return row


def revive(shard: Shard, before: Row, due_at: int) -> Row:
    row = before.copy()
    if row.expire_at <= shard.now:
        row.expire_at = 0
    start_over(shard, row, due_at)
    if before.lane == DONE:
        forget_record(row)
    else:
        rerun_failures(row)
    if before.lane == DEAD and before.group_length:
        # It was blocking its group, so it stays first.
        row.flags |= STARTED
        make_pending(shard, row, due_at)
    shard.transition(before, row)
    return row


def cancel(shard: Shard, before: Row) -> Row:
    """The task as it then stands, even if it is not retained."""
    if before.lane in (DONE, CANCELLED):
        return before
    row = before.copy()
    row.flags &= ~HAS_SUCCESSOR
    details = row.read_details()
    details.ClearField("successor")
    details.ClearField("early_signal")
    stop_waiting(details)
    row.write_details(details)
    if row.flags & PARENT:
        shard.work.cancelled_parents.append(row)
    if row.identity in shard.leases.by_identity:
        row.flags |= CANCELLING
        shard.note_ending(row)
        shard.transition(before, row)
    else:
        finish(shard, before, row, CANCELLED)
    return row
