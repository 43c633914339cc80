"""Listing schedules, operations and chains."""

from shardq.v1 import chain_service_pb2 as api
from shardq_broker.core.records import content_of
from shardq_broker.core.rows import CANCELLED, DEAD, DONE, END, ID_BITS, PARKED, WAITING, Row
from shardq_broker.core.shard import Shard
from shardq_broker.features.chains import rules as chains
from shardq_broker.store import listings, reads
from shardq_broker.store.session import Connection
from shardq_cluster.format.records import CHAINS, SCHEDULES
from shardq_cluster.v1.link_pb2 import ListRecords, Page
from shardq_cluster.v1.records_pb2 import ScheduleRecord

_BODY_BYTES = 16 << 20
_PLACE_BYTES = 16
_LANES_OF_STATE = {
    api.CHAIN_STATE_WAITING: [WAITING],
    api.CHAIN_STATE_RUNNING: [PARKED],
    api.CHAIN_STATE_DONE: [DONE],
    api.CHAIN_STATE_FAILED: [DEAD],
    api.CHAIN_STATE_ABORTED: [CANCELLED, PARKED],
}


async def list_records(shard: Shard, connection: Connection, request: ListRecords) -> Page:
    rows, places = await _read(shard, connection, request)
    size = 0
    page = Page()
    for count, row in enumerate(rows, 1):
        size += row.size
        if size > _BODY_BYTES or count == request.limit:
            rows, page.searched_to = rows[:count], places[count - 1]
            break
    await reads.fill_bodies(connection, [row for row in rows if row.payload is None], payloads=True)
    found = {
        place: row for place, row in zip(places, rows, strict=False) if row.payload is not None
    }
    if request.queue == CHAINS:
        items = await _show_chains(shard, connection, found, request.chains)
    elif request.queue == SCHEDULES:
        items = {place: _show_schedule(row) for place, row in found.items()}
    else:
        items = {place: row.payload or b"" for place, row in found.items()}
    page.places.extend(items)
    page.items.extend(items.values())
    return page


async def _read(
    shard: Shard, connection: Connection, request: ListRecords
) -> tuple[list[Row], list[bytes]]:
    slots, queue, wanted = shard.slots.owned, request.queue, request.chains
    if queue == SCHEDULES:
        rows = await listings.records_by_name(
            connection, slots, queue, request.after, request.limit
        )
        return rows, [row.identity[2:] for row in rows]
    counts = shard.queues[queue].counts if queue in shard.queues else {}
    resource = f"\0{wanted.resource}" if wanted.HasField("resource") else ""
    rows = await listings.newest_records(
        connection,
        slots,
        queue,
        _LANES_OF_STATE.get(wanted.state, list(counts)),
        max(END - int.from_bytes(request.after[:_PLACE_BYTES]), 0),
        f"{resource}\0{wanted.id or wanted.id_prefix}".encode(),
        request.limit,
        at_end=bool(wanted.id),
    )
    positions = [row.created_at << ID_BITS | row.id for row in rows]
    return rows, [(END - position).to_bytes(_PLACE_BYTES) for position in positions]


def _show_schedule(row: Row) -> bytes:
    record = content_of(row, ScheduleRecord)
    record.schedule.task.ClearField("payload")
    return record.SerializeToString()


async def _show_chains(
    shard: Shard, connection: Connection, rows: dict[bytes, Row], wanted: api.ChainFilter
) -> dict[bytes, bytes]:
    found = {
        place: chain
        for place, row in rows.items()
        if wanted.state in (0, (chain := content_of(row, api.Chain)).state)
        and chain.id.startswith(wanted.id_prefix)
        and (not wanted.HasField("tenant") or chain.tenant == wanted.tenant)
        and (not wanted.HasField("resource") or chain.resource == wanted.resource)
    }
    running = {
        identity: chains.present_step(chain)
        for chain in found.values()
        if chain.state == api.CHAIN_STATE_RUNNING and (identity := chains.present_task(chain))
    }
    for task in await reads.rows_named(connection, list(running)):
        if step := running[task.identity]:
            chains.show_task(shard, step, task)
    for chain in found.values():
        for step in chain.steps:
            step.ClearField("payload")
            step.ClearField("result")
    return {place: chain.SerializeToString() for place, chain in found.items()}
