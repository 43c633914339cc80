"""Following a task that has output, through whatever becomes of it."""

from dataclasses import dataclass, field

from shardq.v1.task_pb2 import TASK_STATE_UNSPECIFIED
from shardq_broker.core.rows import CANCELLING, DONE, HAS_OUTPUT, PARENT, Row
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import STATE_OF_LANE
from shardq_broker.features.output.lifetime import RunEnd, end_run, remains_for
from shardq_broker.features.output.loads import load_tails
from shardq_broker.features.output.names import head_identity, readers_of
from shardq_broker.features.output.tails import Tails
from shardq_broker.turn.turn import Feature, Turn
from shardq_cluster.v1.link_pb2 import Reply


@dataclass(slots=True)
class _Notes:
    ends: list[RunEnd] = field(default_factory=list)
    # What is waited for by the readers of tasks that have finished or gone.
    readers: list[bytes] = field(default_factory=list)


class Output(Feature):
    def __init__(self) -> None:
        # The id and the lane of the run that has just finished. Its transition comes next.
        self._finished = (0, 0)

    def finished(self, shard: Shard, before: Row, row: Row) -> None:
        self._finished = before.id, row.lane

    def changed(self, shard: Shard, before: Row, after: Row | None) -> None:
        """The flag is passed on here, so no other rule needs to know it."""
        if not before.flags & HAS_OUTPUT:
            return
        if after is None or _is_new_task(before, after):
            is_deleted = after is None and not self._leaves_by_retention(shard, before)
            lane = before.lane if before.lane >= DONE else self._finished[1]
            state = TASK_STATE_UNSPECIFIED if is_deleted else STATE_OF_LANE[lane]
            shard.work.notes.of(_Notes).ends.append(RunEnd(before, False, state))
        else:
            after.flags |= HAS_OUTPUT
            if after.id != before.id and not _resumes(shard, before, after):
                shard.work.notes.of(_Notes).ends.append(RunEnd(before, True))
        is_over = after is None or after.lane >= DONE or after.flags & CANCELLING
        if is_over and (readers := readers_of(before.identity)) in shard.awaited:
            shard.work.notes.of(_Notes).readers.append(readers)

    def _leaves_by_retention(self, shard: Shard, row: Row) -> bool:
        return shard.has_aged(row) if row.lane >= DONE else self._finished[0] == row.id

    async def follow(self, turn: Turn) -> None:
        await end_runs(turn)

    def committed(self, shard: Shard) -> None:
        shard.states.of(Tails).trim(shard)


async def end_runs(turn: Turn) -> None:
    """Brings outputs into line with what the turn has done to their tasks so far."""
    shard, tails = turn.shard, turn.shard.states.of(Tails)
    if not (notes := shard.work.notes.take(_Notes)):
        return
    for readers in notes.readers:
        turn.watchers.news.setdefault(readers, Reply())
    tasks = [end.row.identity for end in notes.ends]
    await load_tails(turn, tasks)
    remains = [
        remains_for(end, tail) for end in notes.ends if (tail := tails.get(end.row.identity))
    ]
    await turn.load([*map(head_identity, tasks), *remains])
    for end in notes.ends:
        if not shard.work.rows[head_identity(end.row.identity)]:
            tails.pop(end.row.identity, None)
        elif tail := tails.get(end.row.identity):
            end_run(shard, end, tail)


def _is_new_task(before: Row, after: Row) -> bool:
    """A revival and a successor know when the first run was created, and an enqueue does not."""
    is_replaced = before.lane >= DONE and after.id != before.id
    return is_replaced and not after.read_details().first_created_at


def _resumes(shard: Shard, before: Row, after: Row) -> bool:
    """A workflow that is revived or reset goes on from its record, and emits only what is new."""
    if not (after.flags & PARENT and shard.is_under_way(before)):
        return False
    return before.read_details().shown.flow.id == after.read_details().shown.flow.id
