"""Reads for saying why a task waits. Each is a bounded stretch of one index."""

from collections.abc import Sequence

from shardq.v1.task_pb2 import TASK_STATE_PENDING, FlowStep
from shardq_broker.core.rows import PARKED
from shardq_broker.store.arrays import blobs
from shardq_broker.store.reads import IN_SLOTS, OF_TENANTS
from shardq_broker.store.session import Connection, fetch
from shardq_cluster.format.records import FLOW_STEPS

# An open entry has only names and times.
_LARGEST_OPEN_ENTRY = 4096
_OPEN = FlowStep(state=TASK_STATE_PENDING).SerializeToString()


async def maybe_open_entries(connection: Connection, flow_id: str, revisions: range) -> list[bytes]:
    """The record's open entries of these revisions, oldest first, and a few that only look so."""
    found = await fetch(
        connection,
        f"""SELECT payload FROM tasks
        WHERE {OF_TENANTS} = '{FLOW_STEPS}' AND lane = {PARKED} AND tenant = $1::bytea
            AND ready_at >= $2::bigint AND ready_at < $3::bigint
            AND CASE WHEN octet_length(payload) < {_LARGEST_OPEN_ENTRY}
                THEN position($4::bytea IN payload) > 0 END
        ORDER BY ready_at""",
        flow_id.encode(),
        revisions.start,
        revisions.stop,
        _OPEN,
    )
    return [payload for (payload,) in found]


async def payload_starts(
    connection: Connection, identities: Sequence[bytes], length: int
) -> list[bytes]:
    statement = """SELECT substring(payload, 1, $2::integer) FROM tasks
        WHERE identity = ANY($1::bytea[])"""
    return [start for (start,) in await fetch(connection, statement, blobs(identities), length)]


async def front_of_lane(
    connection: Connection,
    slots: bytearray,
    lane: tuple[str, int],
    tenant: bytes,
    now: int,
    limit: int,
    *,
    newest_first: bool = False,
) -> list[tuple[bytes, int, bytes]]:
    """The identity, time and tenant of the first rows that are ready: any, or one tenant's."""
    of_queue = f"{OF_TENANTS} = $2 AND tenant = $6::bytea" if tenant else "queue = $2"
    order = "ready_at DESC, id DESC" if newest_first else "ready_at, id"
    return await fetch(
        connection,
        f"""SELECT identity, ready_at, tenant FROM tasks
        WHERE {of_queue} AND lane = $3::smallint AND ready_at <= $4::bigint AND {IN_SLOTS}
        ORDER BY {order} LIMIT $5::bigint""",
        slots,
        *lane,
        now,
        limit,
        *filter(None, [tenant]),
    )
