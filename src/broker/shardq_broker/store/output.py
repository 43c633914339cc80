"""Reading tasks' output. A range of identities leaves out its start, and includes its end."""

from collections.abc import Sequence

from shardq.limits import MAX_PRIORITY
from shardq_broker.core.rows import COLUMNS, Row
from shardq_broker.store.arrays import blobs
from shardq_broker.store.reads import IN_SLOTS, ROW, fetch_rows
from shardq_broker.store.session import Connection, fetch
from shardq_cluster.format.records import OUTPUT_REMAINS

Range = tuple[bytes, bytes]

_HEAD = ", ".join(COLUMNS)


async def chunks_between(
    connection: Connection, start: bytes, end: bytes, most: int, most_bytes: int
) -> list[Row]:
    """Whole rows, in order, up to the one that passes `most_bytes`."""
    return await fetch_rows(
        connection,
        f"""SELECT {_HEAD}, payload, details, 0 FROM (
            SELECT *, sum(octet_length(payload)) OVER (ROWS UNBOUNDED PRECEDING) AS reached FROM (
                SELECT * FROM tasks WHERE identity > $1::bytea AND identity <= $2::bytea
                ORDER BY identity LIMIT $3::bigint
            ) AS scanned
        ) AS summed WHERE reached - octet_length(payload) < $4::bigint""",
        start,
        end,
        most,
        most_bytes,
    )


async def first_between(
    connection: Connection, ranges: Sequence[Range], limit: int
) -> list[list[Row]]:
    """For each range, its first rows in order, without their payloads."""
    return await _in_ranges(connection, ranges, "ASC", limit)


async def last_between(connection: Connection, ranges: Sequence[Range]) -> list[Row | None]:
    """For each range, its last row, without its payload."""
    return [rows[0] if rows else None for rows in await _in_ranges(connection, ranges, "DESC", 1)]


async def _in_ranges(
    connection: Connection, ranges: Sequence[Range], order: str, limit: int
) -> list[list[Row]]:
    found = await fetch(
        connection,
        f"""SELECT asked.number, found.*
        FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY AS asked (after, until, number),
        LATERAL (
            SELECT {_HEAD}, NULL::bytea, details, 0 FROM tasks
            WHERE identity > after AND identity <= until ORDER BY identity {order} LIMIT $3::bigint
        ) AS found""",
        blobs([start for start, _ in ranges]),
        blobs([end for _, end in ranges]),
        limit,
    )
    rows: list[list[Row]] = [[] for _ in ranges]
    for row in found:
        rows[row[0] - 1].append(Row(*row[1:]))
    return rows


async def remains_to_purge(
    connection: Connection,
    slots: bytearray,
    due_by: int,
    created_by: int,
    marks: Sequence[bytes],
    limit: int,
) -> list[Row]:
    """Remains that are due by one time, or were created by another and contain both marks."""
    return await fetch_rows(
        connection,
        f"""SELECT {ROW} FROM tasks
        WHERE queue = '{OUTPUT_REMAINS}' AND lane = {MAX_PRIORITY} AND ready_at >= 0 AND {IN_SLOTS}
            AND (ready_at <= $2::bigint OR created_at <= $3::bigint
                AND position($4::bytea IN payload) > 0 AND position($5::bytea IN payload) > 0)
        ORDER BY ready_at, id LIMIT $6::bigint""",
        slots,
        due_by,
        created_by,
        *marks,
        limit,
    )
