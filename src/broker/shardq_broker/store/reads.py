"""The reads of a turn. Each walks one index from a known position, and has a limit."""

from collections.abc import Sequence

from shardq_broker.core.rows import (
    COLUMNS,
    ID_BITS,
    ID_MASK,
    INLINE_BYTES,
    WAITING,
    Row,
    time_and_id,
)
from shardq_broker.core.windows import Window
from shardq_broker.store.arrays import blobs, integers, texts
from shardq_broker.store.session import Connection, fetch

# octet_length does not fetch a value that is stored out of line.
_SIZE = "octet_length(payload) + octet_length(details)"
_HEAD = ", ".join(COLUMNS)
_DETAILS = f"CASE WHEN {_SIZE} <= {INLINE_BYTES} OR details = '' THEN details END"
ROW = f"{_HEAD}, CASE WHEN {_SIZE} <= {INLINE_BYTES} THEN payload END, {_DETAILS}, {_SIZE}"
ROW_WITHOUT_PAYLOAD = f"{_HEAD}, NULL::bytea, {_DETAILS}, {_SIZE}"
# Followed by `= name`, this makes a statement use tasks_by_tenant.
OF_TENANTS = """tenant <> '' AND queue COLLATE "POSIX\""""
# $1 has a byte for each slot.
IN_SLOTS = "get_byte($1::bytea, (id & 4095)::integer) = 1"


async def fetch_rows(connection: Connection, statement: str, *values: object) -> list[Row]:
    return [Row(*row) for row in await fetch(connection, statement, *values)]


async def rows_named(connection: Connection, identities: Sequence[bytes]) -> list[Row]:
    statement = f"SELECT {ROW} FROM tasks WHERE identity = ANY($1::bytea[])"
    return await fetch_rows(connection, statement, blobs(identities))


async def fill_bodies(connection: Connection, rows: Sequence[Row], *, payloads: bool) -> None:
    """Load what these rows lack. A row that has since been deleted stays as it is."""
    payload = "payload" if payloads else "NULL::bytea"
    statement = f"SELECT identity, {payload}, details FROM tasks WHERE identity = ANY($1::bytea[])"
    found = await fetch(connection, statement, blobs([row.identity for row in rows]))
    bodies = {identity: body for identity, *body in found}
    for row in rows:
        stored_payload, stored_details = bodies.get(row.identity, (None, None))
        if row.payload is None:
            row.payload = stored_payload
        if row.details is None:
            row.details = stored_details


async def rows_behind(
    connection: Connection, slots: bytearray, windows: dict[Window, int], horizon: int
) -> list[list[Row]]:
    """For each window, up to so many rows from its watermark to the horizon, and the first row
    after the horizon. Either all the windows have a tenant, or none has."""
    of_tenants = next(iter(windows)).tenant
    of_queue = f"tenant = asked.owner AND {OF_TENANTS}" if of_tenants else "queue"
    lane = f"""SELECT {ROW} FROM tasks WHERE {of_queue} = asked.name AND lane = asked.lane_number
        AND {IN_SLOTS}"""
    found = await fetch(
        connection,
        f"""SELECT asked.number, found.*
        FROM unnest($2::text[], $3::smallint[], $4::bigint[], $5::bigint[], $6::bigint[],
            $8::bytea[]) WITH ORDINALITY
            AS asked (name, lane_number, from_time, from_id, most, owner, number),
        LATERAL (
            ({lane} AND (ready_at, id) >= (from_time, from_id) AND ready_at <= $7::bigint
                ORDER BY ready_at, id LIMIT most)
            UNION ALL
            ({lane} AND ready_at > $7::bigint ORDER BY ready_at, id LIMIT 1)
        ) AS found""",
        slots,
        texts([window.queue for window in windows]),
        integers([window.lane for window in windows], "smallint"),
        integers([window.watermark >> ID_BITS for window in windows]),
        integers([window.watermark & ID_MASK for window in windows]),
        integers(list(windows.values())),
        horizon,
        blobs([window.tenant for window in windows]),
    )
    rows: list[list[Row]] = [[] for _ in windows]
    for row in found:
        rows[row[0] - 1].append(Row(*row[1:]))
    return rows


async def lane_from(
    connection: Connection,
    slots: bytearray,
    queue: str,
    lane: int,
    position: int,
    until: int,
    limit: int,
) -> list[Row]:
    """Up to `limit` rows as far as a time, then the first one after it."""
    rows = f"""SELECT {ROW_WITHOUT_PAYLOAD} FROM tasks
        WHERE queue = $2 AND lane = $3::smallint AND {IN_SLOTS}"""
    return await fetch_rows(
        connection,
        f"""({rows} AND (ready_at, id) >= ($4::bigint, $5::bigint) AND ready_at <= $6::bigint
            ORDER BY ready_at, id LIMIT $7::bigint)
        UNION ALL ({rows} AND ready_at > $6::bigint ORDER BY ready_at, id LIMIT 1)""",
        slots,
        queue,
        lane,
        *time_and_id(position),
        until,
        limit,
    )


async def alarms_from(
    connection: Connection, slots: bytearray, position: int, now: int, limit: int
) -> list[Row]:
    """Up to `limit` rows whose alarm is due, then the first whose alarm is not."""
    alarms = f"SELECT {ROW_WITHOUT_PAYLOAD} FROM tasks WHERE alarm_at > 0 AND {IN_SLOTS}"
    return await fetch_rows(
        connection,
        f"""({alarms} AND (alarm_at, id) >= ($2::bigint, $3::bigint) AND alarm_at <= $4::bigint
            ORDER BY alarm_at, id LIMIT $5::bigint)
        UNION ALL ({alarms} AND alarm_at > $4::bigint ORDER BY alarm_at, id LIMIT 1)""",
        slots,
        *time_and_id(position),
        now,
        limit,
    )


async def first_in_groups(connection: Connection, limits: dict[bytes, int]) -> list[Row]:
    """For each group, its head and then its waiting tasks in order."""
    return await fetch_rows(
        connection,
        f"""SELECT found.* FROM unnest($1::bytea[], $2::bigint[]) AS asked (prefix, most),
        LATERAL (
            SELECT {ROW} FROM tasks
            WHERE group_length > 0 AND substring(identity, 1, group_length) = prefix
            ORDER BY lane = {WAITING}, due_at, id LIMIT most
        ) AS found""",
        blobs(list(limits)),
        integers(list(limits.values())),
    )


async def journal_entries(connection: Connection) -> list[tuple[int, bytes]]:
    return await fetch(connection, "SELECT number, entry FROM journal ORDER BY number")


async def queue_settings(connection: Connection) -> list[tuple[str, bytes]]:
    return await fetch(connection, "SELECT name, settings FROM queues ORDER BY name")


async def ping(connection: Connection) -> None:
    """An answer shows that the session, and so its lock, is still there."""
    await fetch(connection, "SELECT 1")
