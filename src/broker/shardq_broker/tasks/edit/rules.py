"""Moving, reviving and cancelling a task by its key. The row needs its details."""

from shardq_broker.core.rows import (
    BACKING_OFF,
    CANCELLED,
    CANCELLING,
    DEAD,
    DONE,
    HAS_SUCCESSOR,
    HELD,
    PARKED,
    STARTED,
    Row,
)
from shardq_broker.core.runs import finish, make_pending, start_over
from shardq_broker.core.shard import Shard


def reschedule(shard: Shard, before: Row, due_at: int) -> Row | None:
    """The task as it then stands, or None if its state does not allow it."""
    is_parked = before.lane == PARKED and not before.flags & HELD
    if is_parked or before.lane == DONE or before.identity in shard.leases.by_identity:
        return None
    if before.lane > DONE:
        return revive(shard, before, due_at)
    if max(before.due_at, due_at) <= shard.now:
        # A later time would send it behind the tasks that have fallen due since.
        return before
    row = before.copy()
    row.flags &= ~BACKING_OFF
    make_pending(shard, row, due_at)
    shard.transition(before, row)
    return row


def revive(shard: Shard, before: Row, due_at: int) -> Row:
    row = revived(shard, before, due_at)
    shard.transition(before, row)
    return row


def revived(shard: Shard, before: Row, due_at: int) -> Row:
    """The row to put in place of a finished one. A done task runs afresh; any other goes on."""
    row = before.copy()
    if row.expire_at <= shard.now:
        row.expire_at = 0
    for hooks in shard.hooks_for(before):
        hooks.revived(before, row)
    start_over(shard, row, due_at, revived=before.lane != DONE)
    if before.lane == DEAD and before.group_length:
        # It was blocking its group, so it stays first.
        row.flags |= STARTED
        make_pending(shard, row, due_at)
    return row


def cancel(shard: Shard, before: Row, *, keep_successor: bool = False) -> Row:
    """The task as it then stands, even if it is not retained."""
    if before.lane in (DONE, CANCELLED):
        return before
    row = before.copy()
    details = row.read_details()
    if not keep_successor:
        row.flags &= ~HAS_SUCCESSOR
        details.ClearField("successor")
    details.ClearField("early_signal")
    row.write_details(details)
    for hooks in shard.hooks_for(row):
        hooks.cancelled(shard, row)
    if row.identity in shard.leases.by_identity:
        row.flags |= CANCELLING
        shard.note_ending(row)
        shard.transition(before, row)
    else:
        finish(shard, before, row, CANCELLED)
    return row
