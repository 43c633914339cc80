"""The kind "with output": what its handler emits, and what must be left of that."""

import psycopg

from shardq_cluster.format.records import OUTPUT_CHUNKS
from tests.support.waiting import eventually


def emit(cell, task):
    """A reader has been there, so items linger when their run ends."""
    task.emit(item := [cell.name, task.id, len(cell.emitted)])
    cell.emitted.append(item)
    cell.client.extend([task])
    next(cell.client.stream_output(task.queue, task.key))


def check_output(cluster, cells, stored):
    """A task has the items of its present run, and no row is left of any other."""
    chunks = 0
    for (action, _), cell in [each for each in cells.items() if each[1].emitted]:
        for task in stored[cell.name]:
            items = [
                it.value for it in cell.client.stream_output(task.queue, task.key, follow=False)
            ]
            # Coalescing gives the run another id, and does not end it.
            ids = {task.id, cell.subject.id} if action == "coalesce waiting" else {task.id}
            assert items == [item for item in cell.emitted if item[1] in ids], action
            chunks += len(items)
    eventually(lambda: _count_chunks(cluster, [it.name for it in cells.values()]) == chunks)


def _count_chunks(cluster, names):
    marks = [f'["{name}"'.encode() for name in names]
    count = """SELECT count(*) FROM shardq_{}_{}.tasks WHERE queue = %s
        AND EXISTS (SELECT FROM unnest(%s::bytea[]) AS mark WHERE position(mark IN payload) > 0)"""
    with psycopg.connect(cluster.dsn) as connection:
        return sum(
            connection.execute(
                count.format(cluster.name, shard), [OUTPUT_CHUNKS, marks]
            ).fetchone()[0]
            for shard in cluster.shards
        )
