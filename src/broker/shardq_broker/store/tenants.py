"""Reads about tenants. They step from tenant to tenant, however many rows each has."""

from collections.abc import Sequence

from shardq_broker.core.rows import ID_BITS, PARKED, Row, time_and_id
from shardq_broker.store.arrays import blobs
from shardq_broker.store.reads import IN_SLOTS, OF_TENANTS, ROW, fetch_rows
from shardq_broker.store.session import Connection, fetch
from shardq_cluster.format.records import LEDGERS

_FIRST_AFTER = f"""SELECT tenant, ready_at, id FROM tasks
    WHERE {OF_TENANTS} = $1 AND lane = $2::smallint AND tenant > {{}}
    ORDER BY tenant, ready_at, id LIMIT 1"""
_TENANTS = f"""WITH RECURSIVE firsts AS (
    ({_FIRST_AFTER.format("$3::bytea")})
    UNION ALL
    SELECT next.* FROM firsts, LATERAL ({_FIRST_AFTER.format("firsts.tenant")}) AS next
)"""


async def first_of_each(
    connection: Connection, queue: str, lane: int, after: bytes, limit: int
) -> list[tuple[bytes, int]]:
    """The lane's tenants after a name, each with the position of its first row."""
    statement = f"{_TENANTS} SELECT * FROM firsts LIMIT $4::bigint"
    found = await fetch(connection, statement, queue, lane, after, limit)
    return [(tenant, ready_at << ID_BITS | id_) for tenant, ready_at, id_ in found]


async def ledgers_after(
    connection: Connection, slots: bytearray, position: int, limit: int
) -> list[Row]:
    statement = f"""SELECT {ROW} FROM tasks
        WHERE queue = $2 AND lane = $3::smallint AND (ready_at, id) > ($4::bigint, $5::bigint)
            AND {IN_SLOTS}
        ORDER BY ready_at, id LIMIT $6::bigint"""
    after = time_and_id(position)
    return await fetch_rows(connection, statement, slots, LEDGERS, PARKED, *after, limit)


async def count_rows(
    connection: Connection,
    slots: bytearray,
    queue: str,
    lane: int,
    tenants: Sequence[bytes],
    between: tuple[int, int],
    limit: int,
) -> list[tuple[int, int]]:
    """For each tenant, its rows that are ready between two times, and the first such time."""
    return await fetch(
        connection,
        f"""SELECT counted.* FROM unnest($4::bytea[]) AS asked (owner), LATERAL (
            SELECT count(*), coalesce(min(ready_at), 0) FROM (
                SELECT ready_at FROM tasks
                WHERE {OF_TENANTS} = $2 AND lane = $3::smallint AND tenant = owner
                    AND ready_at BETWEEN $5::bigint AND $6::bigint AND {IN_SLOTS}
                LIMIT $7::bigint
            ) AS found
        ) AS counted""",
        slots,
        queue,
        lane,
        blobs(tenants),
        *between,
        limit,
    )


async def count_without_tenant(
    connection: Connection,
    slots: bytearray,
    lane: tuple[str, int],
    now: int,
    until: int,
    limit: int,
) -> tuple[int, int, int, int]:
    """How many rows were read, from the lane's front up to a time. Of those that have no tenant:
    their number, how many are ready now, and the first one's time."""
    [counts] = await fetch(
        connection,
        f"""SELECT count(*), count(ready_at), count(*) FILTER (WHERE ready_at <= $4::bigint),
            coalesce(min(ready_at), 0)
        FROM (
            SELECT CASE WHEN tenant = '' THEN ready_at END AS ready_at FROM tasks
            WHERE queue = $2 AND lane = $3::smallint AND ready_at <= $5::bigint AND {IN_SLOTS}
            ORDER BY tasks.ready_at, id LIMIT $6::bigint
        ) AS front""",
        slots,
        *lane,
        now,
        until,
        limit,
    )
    return counts
