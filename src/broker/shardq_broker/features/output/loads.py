"""Reading where outputs stand."""

from collections.abc import Iterable

from shardq_broker.core.records import content_of
from shardq_broker.core.rows import NEVER
from shardq_broker.features.output.names import chunk_identity, head_identity
from shardq_broker.features.output.tails import Tail, Tails
from shardq_broker.store.output import last_between
from shardq_broker.turn.turn import Turn
from shardq_cluster.v1.records_pb2 import OutputHead


async def load_tails(turn: Turn, tasks: Iterable[bytes]) -> None:
    """Afterwards each of these tasks has its tail in memory, or is known to have no head."""
    tails, rows = turn.shard.states.of(Tails), turn.shard.work.rows
    names = {task: head_identity(task) for task in tasks if task not in tails}
    await turn.load(names.values())
    if not (heads := {task: row for task, name in names.items() if (row := rows[name])}):
        return
    await turn.load_bodies_regardless(heads.values(), payloads=True)
    ranges = []
    for task, row in heads.items():
        head = content_of(row, OutputHead)
        ranges.append(
            (chunk_identity(task, head.id, head.run_after), chunk_identity(task, head.id, NEVER))
        )
    last_chunks = await last_between(turn.connection, ranges)
    for (task, row), chunk in zip(heads.items(), last_chunks, strict=True):
        tails[task] = Tail.of(row, chunk)
