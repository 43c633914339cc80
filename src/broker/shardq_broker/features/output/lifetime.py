"""How an output begins, passes to its task's next run, and is left for the job to erase.

A reader may be a moment behind when its task goes, as with a retention of 0. So the items of an
output that has had a reader linger, unless someone has deleted the task.
"""

from typing import NamedTuple

from shardq.v1.task_pb2 import TaskState
from shardq_broker.core.records import new_record, store_record, with_content
from shardq_broker.core.rows import HAS_OUTPUT, Row
from shardq_broker.core.shard import Shard
from shardq_broker.features.output.names import head_identity, remains_identity
from shardq_broker.features.output.tails import Tail, Tails, mark_before_run
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.records_pb2 import OutputHead, OutputMark, OutputRemains

LINGER = 60 * SECOND
# The due time of remains that an erasure waits for. It puts them before all others.
AT_ONCE = 1


class RunEnd(NamedTuple):
    """The run's items are no longer its task's."""

    row: Row
    # Another run follows. Otherwise the task has gone.
    goes_on: bool
    # How a task that has gone had ended. 0 if it was deleted.
    state: TaskState.ValueType = TaskState.TASK_STATE_UNSPECIFIED


def open_output(shard: Shard, row: Row, *, followed: bool = False) -> Tail:
    """For a task that has no tail. Its head's identity must be loaded."""
    head = OutputHead(id=shard.new_id(row.identity), followed=followed)
    store_record(shard, head_identity(row.identity), head)
    flagged = row.copy()
    flagged.flags |= HAS_OUTPUT
    shard.transition(row, flagged)
    tail = shard.states.of(Tails)[row.identity] = Tail(head, OutputMark())
    return tail


def note_reader(shard: Shard, task: bytes, tail: Tail) -> None:
    """The head must be loaded."""
    if not tail.head.followed:
        _rewrite_head(shard, task, tail, OutputHead(followed=True))


def remains_for(end: RunEnd, tail: Tail) -> bytes:
    return remains_identity(end.row.identity, tail.head.id, tail.mark.last if end.goes_on else 0)


def end_run(shard: Shard, end: RunEnd, tail: Tail) -> None:
    """The head and `remains_for` must be loaded."""
    task, head, mark = end.row.identity, tail.head, tail.mark
    is_deleted = not (end.goes_on or end.state)
    lingers = head.followed and not is_deleted
    remains = OutputRemains(
        output_id=head.id,
        after=head.run_after if end.goes_on else 0,
        last=mark.last,
        queue=end.row.queue,
        tenant=end.row.tenant,
        state=end.state,
    )
    if remains.last > remains.after or (lingers and end.state):
        due_at = AT_ONCE if is_deleted else shard.now + (LINGER if lingers else 0)
        identity = remains_for(end, tail)
        shard.transition(shard.work.rows[identity], new_record(shard, identity, remains, due_at))
    if not end.goes_on:
        shard.transition(shard.work.rows[head_identity(task)], None)
        del shard.states.of(Tails)[task]
    elif mark.last > head.run_after:
        _rewrite_head(shard, task, tail, OutputHead(run_after=mark.last, deliveries=mark.delivery))
        tail.mark = mark_before_run(head)
        tail.recent.clear()


def _rewrite_head(shard: Shard, task: bytes, tail: Tail, change: OutputHead) -> None:
    before = shard.work.rows[head_identity(task)]
    assert before, "the head is not loaded"
    tail.head.MergeFrom(change)
    shard.transition(before, with_content(before, tail.head))
