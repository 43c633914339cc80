"""Reading tasks in the order of their identities, which nothing that happens to a task changes."""

from collections.abc import Sequence
from typing import NamedTuple

from shardq_broker.core.rows import Row
from shardq_broker.store.arrays import integers, texts
from shardq_broker.store.reads import IN_SLOTS, OF_TENANTS, ROW_WITHOUT_PAYLOAD
from shardq_broker.store.session import Connection, fetch
from shardq_cluster.format.identity import INTERNAL, SLOT_COUNT


class Sought(NamedTuple):
    # What an identity has after its slot. Empty: every queue.
    prefix: bytes
    lanes: Sequence[int]
    # Empty: any.
    tenant: bytes
    in_identity: bytes
    in_details: bytes


_FITS = f"""NOT starts_with(queue, '{INTERNAL}') AND lane = ANY($3::smallint[])
    AND $4::bytea IN ('', tenant) AND position($5::bytea IN identity) > 0
    AND ($6::bytea = '' OR position($6::bytea IN details) > 0)"""


def _values(slots: bytearray, after: bytes, sought: Sought) -> list[object]:
    lanes = integers(sought.lanes, "smallint")
    return [slots, after, lanes, sought.tenant, sought.in_identity, sought.in_details]


async def scan(
    connection: Connection,
    slots: bytearray,
    after: bytes,
    sought: Sought,
    most_scanned: int,
    most_found: int,
) -> tuple[list[Row], bytes]:
    """Walks the primary key. Returns what fits, and the identity reached: empty at the end."""
    found = await fetch(
        connection,
        f"""SELECT number, {_FITS}, {ROW_WITHOUT_PAYLOAD} FROM (
            SELECT *, row_number() OVER (ROWS UNBOUNDED PRECEDING) AS number FROM (
                SELECT in_slot.* FROM generate_series($7::integer, {SLOT_COUNT - 1}) AS slot,
                LATERAL (
                    SELECT * FROM tasks WHERE get_byte($1::bytea, slot) = 1
                        AND identity > greatest(int2send(slot::smallint) || $8::bytea, $2::bytea)
                        AND identity < int2send(slot::smallint) || $8::bytea || '\\xff'::bytea
                    ORDER BY identity LIMIT $9::bigint
                ) AS in_slot LIMIT $9::bigint
            ) AS scanned
        ) AS numbered WHERE number = $9::bigint OR {_FITS} LIMIT $10::bigint""",
        *_values(slots, after, sought),
        int.from_bytes(after[:2]),
        sought.prefix,
        most_scanned,
        most_found,
    )
    is_cut = len(found) == most_found or (found and found[-1][0] == most_scanned)
    rows = [Row(*row) for _, fits, *row in found if fits]
    return rows, Row(*found[-1][2:]).identity if is_cut else b""


async def page_after(connection: Connection, after: bytes, limit: int) -> list[bytes]:
    statement = """SELECT ARRAY(
        SELECT identity FROM tasks WHERE identity > $1::bytea ORDER BY identity LIMIT $2::bigint
    )"""
    [(page,)] = await fetch(connection, statement, after, limit)
    return list(page)


async def among_few(
    connection: Connection,
    slots: bytearray,
    after: bytes,
    sought: Sought,
    queues: Sequence[str],
    most_scanned: int,
    most_found: int,
) -> list[bytes] | None:
    """The first identities that fit, from one reading of whole lanes. None if they are long."""
    of_queue = f"tenant = $4::bytea AND {OF_TENANTS}" if sought.tenant else "queue"
    [(scanned, identities)] = await fetch(
        connection,
        f"""WITH few AS MATERIALIZED (
            SELECT in_lane.* FROM unnest($7::text[]) AS name, unnest($3::smallint[]) AS lane_number,
            LATERAL (
                SELECT identity, {_FITS} AS fits FROM tasks
                WHERE {of_queue} = name AND lane = lane_number AND ready_at >= 0
                    AND {IN_SLOTS} ORDER BY ready_at, id LIMIT $8::bigint
            ) AS in_lane LIMIT $8::bigint
        ) SELECT (SELECT count(*) FROM few), ARRAY(
            SELECT identity FROM few WHERE fits AND identity > $2::bytea
            ORDER BY identity LIMIT $9::bigint
        )""",
        *_values(slots, after, sought),
        texts(queues),
        most_scanned,
        most_found,
    )
    return None if scanned == most_scanned else identities
