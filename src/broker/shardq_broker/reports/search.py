"""Finding the tasks that match a filter, in listing order, a bounded stretch at a time."""

import time
from collections.abc import Callable, Iterator
from heapq import nsmallest

from shardq.v1 import task_pb2 as api
from shardq.v1.admin_service_pb2 import TaskFilter
from shardq_broker.core.filters import matches, text_in_details, text_in_identity
from shardq_broker.core.places import POSITION_BYTES, place_of
from shardq_broker.core.rows import DONE, END, ID_BITS, PARKED, Row
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import STATE_OF_LANE, describe
from shardq_broker.store import listings, reads
from shardq_broker.store.session import Connection
from shardq_cluster.format.identity import INTERNAL, identity_of, slot_of
from shardq_cluster.format.times import micros
from shardq_cluster.v1.link_pb2 import ListTasks, Page

_SEARCH_SECONDS = 0.25
SCAN_ROWS = 20_000
BODY_BYTES = 4 << 20
_LEASED_STATES = (api.TASK_STATE_LEASED, api.TASK_STATE_CANCELLED)


async def search(
    shard: Shard, connection: Connection, request: ListTasks, accepts: Callable[[Row], bool]
) -> tuple[list[Row], bytes]:
    """Accepted rows with their details, and the place reached: empty at the end."""
    wanted, after, limit = request.filter, request.after, request.limit
    deadline = time.monotonic() + _SEARCH_SECONDS
    found: list[Row] = []
    size = 0
    for queue, lane, position in _lanes(shard, wanted, after):
        while position < END:
            rows = await _candidates(shard, connection, wanted, (queue, lane), position, limit + 1)
            position = rows[-1].position() + 1 if rows else END
            if (
                wanted.HasField("end_time")
                and lane >= DONE
                and position >> ID_BITS > micros(wanted.end_time)
            ):
                # Tasks may go on finishing as fast as they are read.
                position = END
            for row in rows:
                if row.details is None:
                    await reads.fill_bodies(connection, [row], payloads=False)
                    size += len(row.details or b"")
                if row.details is not None and accepts(row):
                    found.append(row)
                if len(found) >= limit or size > BODY_BYTES:
                    return found, place_of(queue, lane, row.position())
            if time.monotonic() > deadline:
                return found, place_of(queue, lane, position - 1)
    return found, b""


async def list_tasks(shard: Shard, connection: Connection, request: ListTasks) -> Page:
    def is_listed(row: Row) -> bool:
        return not shard.is_past_retention(row) and matches(shard, row, request.filter)

    rows, searched_to = await search(shard, connection, request, is_listed)
    places = [place_of(row.queue, row.lane, row.position()) for row in rows]
    if request.include_payloads:
        size = 0
        for index, row in enumerate(rows):
            size += row.size
            if size > BODY_BYTES and index:
                rows, places, searched_to = rows[:index], places[:index], places[index - 1]
                break
        await reads.fill_bodies(connection, rows, payloads=True)
    page = Page(
        tasks=[describe(shard, row) for row in rows], places=places, searched_to=searched_to
    )
    if not request.include_payloads:
        for task in page.tasks:
            task.ClearField("payload")
            task.ClearField("result")
            if task.HasField("signal"):
                task.signal.ClearField("data")
            if task.HasField("flow"):
                task.flow.ClearField("recent")
                task.flow.recent_after = task.flow.revision
            if task.HasField("chain"):
                task.chain.ClearField("results")
    return page


def queues_of(shard: Shard, wanted: TaskFilter) -> list[str]:
    if wanted.queue:
        return [wanted.queue]
    return sorted(name for name in shard.queues if not name.startswith(INTERNAL))


def _lanes(shard: Shard, wanted: TaskFilter, after: bytes) -> Iterator[tuple[str, int, int]]:
    """The lanes that may hold matches after a place, and where to start in each."""
    for name in queues_of(shard, wanted):
        counts = shard.queues[name].counts if name in shard.queues else {}
        filled = [lane for lane, count in counts.items() if count]
        for lane in sorted(filled, key=lambda lane: place_of("", lane, 0)):
            states = (STATE_OF_LANE.get(lane, api.TASK_STATE_PENDING),)
            if wanted.state not in (0, *states, *(_LEASED_STATES if lane < PARKED else ())):
                continue
            if place_of(name, lane, END - 1) <= after:
                continue
            resumes = after.startswith(place_of(name, lane, 0)[:-POSITION_BYTES])
            position = int.from_bytes(after[-POSITION_BYTES:]) + 1 if resumes else 0
            # A row is never ready before the time that the filter looks at.
            yield name, lane, max(position, micros(wanted.start_time) << ID_BITS)


async def _candidates(
    shard: Shard,
    connection: Connection,
    wanted: TaskFilter,
    lane: tuple[str, int],
    position: int,
    limit: int,
) -> list[Row]:
    by_worker = wanted.HasField("worker")
    if by_worker or (wanted.state in _LEASED_STATES and lane[1] < PARKED):
        if lane[1] >= PARKED or not (lane[0] in shard.queues and shard.queues[lane[0]].leased):
            return []
        leases = shard.leases.by_identity.values()
        rows = (lease.row for lease in leases if not by_worker or lease.worker == wanted.worker)
        ahead = (
            row for row in rows if (row.queue, row.lane) == lane and row.position() >= position
        )
        return [row.copy() for row in nsmallest(max(limit, 1000), ahead, key=Row.position)]
    if wanted.key and wanted.HasField("group"):
        identity = identity_of(lane[0], wanted.group, wanted.key)
        is_ours = shard.slots.owned[slot_of(identity)]
        named = await reads.rows_named(connection, [identity]) if is_ours else []
        return [row for row in named if row.lane == lane[1] and row.position() >= position]
    needles = text_in_identity(wanted).encode(), text_in_details(wanted).encode()
    return await listings.scan_lane(
        connection,
        shard.slots.owned,
        lane,
        wanted.tenant.encode(),
        position,
        needles,
        SCAN_ROWS,
        max(limit, 200),
    )
