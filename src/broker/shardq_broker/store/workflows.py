"""Reading records of steps."""

from collections.abc import Sequence

from shardq_broker.core.rows import PARKED, Row
from shardq_broker.store.arrays import blobs, integers
from shardq_broker.store.reads import OF_TENANTS, ROW
from shardq_broker.store.session import Connection, fetch
from shardq_cluster.format.records import FLOW_STEPS


async def entries_after(
    connection: Connection, starts: Sequence[tuple[str, int]], limit: int
) -> list[list[Row]]:
    """For each record's id and revision, the entries that have changed since, in that order."""
    found = await fetch(
        connection,
        f"""SELECT asked.number, found.*
        FROM unnest($1::bytea[], $2::bigint[]) WITH ORDINALITY AS asked (flow_id, after, number),
        LATERAL (
            SELECT {ROW} FROM tasks
            WHERE {OF_TENANTS} = '{FLOW_STEPS}' AND lane = {PARKED} AND tenant = flow_id
                AND ready_at > after
            ORDER BY ready_at LIMIT $3::bigint
        ) AS found""",
        blobs([flow_id.encode() for flow_id, _ in starts]),
        integers([after for _, after in starts]),
        limit,
    )
    rows: list[list[Row]] = [[] for _ in starts]
    for row in found:
        rows[row[0] - 1].append(Row(*row[1:]))
    return rows
