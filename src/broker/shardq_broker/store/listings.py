"""Reads for people, on connections other than the writer's."""

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import OperationalError
from psycopg_pool import AsyncConnectionPool

from shardq_broker.core.rows import WAITING, Row, time_and_id
from shardq_broker.store.arrays import integers, texts
from shardq_broker.store.reads import IN_SLOTS, OF_TENANTS, ROW, ROW_WITHOUT_PAYLOAD, fetch_rows
from shardq_broker.store.session import Connection, Database, fetch
from shardq_cluster.format.records import CLEANUPS, PARCELS

Readers = AsyncConnectionPool[Connection]


def new_readers(database: Database, term: int) -> Readers:
    async def configure(connection: Connection) -> None:
        await database.configure(connection)
        # A deposed primary may still accept connections.
        if await fetch(connection, "SELECT term FROM shard") != [(term,)]:
            raise OperationalError("this server is not the one that the broker writes to")

    return AsyncConnectionPool(
        database.dsn,
        kwargs={"autocommit": True},
        configure=configure,
        check=AsyncConnectionPool.check_connection,
        min_size=0,
        max_size=3,
        max_waiting=500,
        num_workers=1,
        timeout=5,
        open=False,
    )


async def scan_lane(
    connection: Connection,
    slots: bytearray,
    lane: tuple[str, int],
    tenant: bytes,
    position: int,
    needles: tuple[bytes, bytes],
    most_scanned: int,
    most_found: int,
) -> list[Row]:
    """Rows whose identity and details contain the needles, and the last row that was scanned if
    the scan stopped short of the lane's end. With a tenant, only its rows are scanned."""
    of_queue = f"{OF_TENANTS} = $2 AND tenant = $10::bytea" if tenant else "queue = $2"
    found = await fetch(
        connection,
        f"""SELECT number, {ROW_WITHOUT_PAYLOAD} FROM (
            SELECT *, row_number() OVER (ROWS UNBOUNDED PRECEDING) AS number FROM (
                SELECT * FROM tasks WHERE {of_queue} AND lane = $3::smallint AND {IN_SLOTS}
                    AND (ready_at, id) >= ($4::bigint, $5::bigint)
                ORDER BY ready_at, id LIMIT $8::bigint
            ) AS scanned
        ) AS numbered
        WHERE number = $8::bigint OR position($6::bytea IN identity) > 0
            AND ($7::bytea = '' OR position($7::bytea IN details) > 0)
        LIMIT $9::bigint""",
        slots,
        *lane,
        *time_and_id(position),
        *needles,
        most_scanned,
        most_found,
        *filter(None, [tenant]),
    )
    return [Row(*row[1:]) for row in found]


class Span(NamedTuple):
    queue: str
    lane: int
    start: int
    end: int
    limit: int


async def count_spans(connection: Connection, slots: bytearray, spans: Sequence[Span]) -> list[int]:
    """The rows with start <= ready_at <= end, counted up to the limit."""
    found = await fetch(
        connection,
        f"""SELECT (SELECT count(*) FROM (SELECT FROM tasks WHERE {IN_SPAN} LIMIT most) AS counted)
        FROM {SPANS}""",
        slots,
        *span_columns(spans),
    )
    return [count for (count,) in found]


async def first_in_spans(
    connection: Connection, slots: bytearray, spans: Sequence[Span]
) -> list[tuple[str, bytes, int]]:
    """The queue, identity and due time of the first rows of each span."""
    return await fetch(
        connection,
        f"""SELECT found.* FROM {SPANS}, LATERAL (
            SELECT queue, identity, due_at FROM tasks WHERE {IN_SPAN}
            ORDER BY ready_at, id LIMIT most
        ) AS found""",
        slots,
        *span_columns(spans),
    )


SPANS = """unnest($2::text[], $3::smallint[], $4::bigint[], $5::bigint[], $6::bigint[])
    AS asked (name, lane_number, start_at, end_at, most)"""
IN_SPAN = f"""queue = asked.name AND lane = lane_number AND ready_at BETWEEN start_at AND end_at
    AND {IN_SLOTS}"""


def span_columns(spans: Sequence[Span]) -> list[object]:
    return [
        texts([span.queue for span in spans]),
        integers([span.lane for span in spans], "smallint"),
        integers([span.start for span in spans]),
        integers([span.end for span in spans]),
        integers([span.limit for span in spans]),
    ]


async def records_by_name(
    connection: Connection, slots: bytearray, queue: str, after: bytes, limit: int
) -> list[Row]:
    """Reads the whole queue's index range, so it is only for small ones."""
    return await fetch_rows(
        connection,
        f"""SELECT {ROW} FROM tasks
        WHERE queue = $2 AND substring(identity, 3) > $3::bytea AND {IN_SLOTS}
        ORDER BY substring(identity, 3) LIMIT $4::bigint""",
        slots,
        queue,
        after,
        limit,
    )


async def newest_records(
    connection: Connection,
    slots: bytearray,
    queue: str,
    lanes: list[int],
    before: int,
    needle: bytes,
    limit: int,
    *,
    at_end: bool,
) -> list[Row]:
    """Those whose identity contains the needle, or with `at_end` ends in it."""
    return await fetch_rows(
        connection,
        f"""SELECT found.* FROM unnest($3::smallint[]) AS asked (lane_number), LATERAL (
            SELECT {ROW} FROM tasks
            WHERE queue IN ('@chain', '@operation') AND queue = $2 AND lane = lane_number
                AND (created_at, id) < ($4::bigint, $5::bigint)
                AND position($6::bytea IN identity) > 0 AND {IN_SLOTS}
                AND (NOT $8::boolean
                    OR substring(identity, length(identity) - length($6::bytea) + 1) = $6::bytea)
            ORDER BY created_at DESC, id DESC LIMIT $7::bigint
        ) AS found ORDER BY created_at DESC, id DESC LIMIT $7::bigint""",
        slots,
        queue,
        integers(lanes, "smallint"),
        *time_and_id(before),
        needle,
        limit,
        at_end,
    )


_WAITING_ROWS = (
    f"tasks WHERE queue = $2 AND lane BETWEEN 0 AND {WAITING} AND ready_at >= 0 AND {IN_SLOTS}"
)


async def has_parcels(connection: Connection, slots: bytes, until: int) -> bool:
    """Whether a parcel from up to this time, or a cleanup that may send one, is still here."""
    statement = f"SELECT 1 FROM {_WAITING_ROWS} AND created_at <= $3::bigint LIMIT 1"
    # A cleanup ends in the commit that stores its last parcel, so it is looked for first.
    for queue in (CLEANUPS, PARCELS):
        if await fetch(connection, statement, slots, queue, until):
            return True
    return False


async def oldest_parcel(connection: Connection, slots: bytearray) -> int:
    """The lowest id of a stored parcel, or 0."""
    statement = f"SELECT coalesce(min(id), 0) FROM {_WAITING_ROWS}"
    [(oldest,)] = await fetch(connection, statement, slots, PARCELS)
    return int(oldest)
