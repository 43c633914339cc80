"""The tasks of a queue that have waited longest. A due task that is stuck ends up among them.

The oldest parked tasks may wait by design, for a signal or a timer. So the newest are taken too.
"""

from functools import partial
from heapq import nsmallest

from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import ID_BITS, PARKED, WAITING
from shardq_broker.core.shard import Shard
from shardq_broker.reports.queues import exists
from shardq_broker.store.listings import Readers
from shardq_broker.store.session import Connection
from shardq_broker.store.situations import front_of_lane
from shardq_broker.store.tenants import first_of_each
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import LinkCall
from shardq_cluster.v1.link_pb2 import Front, Reply

_TENANTS_COMPARED, _TENANTS_CHOSEN = 100, 4
_MOST_LEASED_PASSED = 10_000
_PARKED_AT_EACH_END = 4
# A workflow that has only just parked is no sign of trouble.
_BRIEF_MICROS = 2_000_000


async def read_fronts(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    shard, name, now = leader.shard, call.request.read_fronts, leader.clock.now()
    if not exists(shard, name):
        return Reply()
    queue, reply = shard.queues[name], Reply(count=1)
    if not (lanes := [lane for lane, count in queue.counts.items() if count and lane <= PARKED]):
        return reply
    async with readers.connection() as connection:
        for lane in lanes:
            if lane == PARKED:
                reply.fronts.extend(await _parked(shard, connection, name, now))
                continue
            # One tenant that is held back would hide the causes of all the others.
            firsts = []
            if lane < 0:
                firsts = await first_of_each(connection, name, lane, b"", _TENANTS_COMPARED)
            oldest = nsmallest(_TENANTS_CHOSEN, firsts, key=lambda first: first[1])
            for tenant in [b"", *(tenant for tenant, first in oldest if first >> ID_BITS <= now)]:
                if front := await _front_of(shard, connection, queue, lane, tenant, now):
                    reply.fronts.append(front)
    return reply


async def _parked(shard: Shard, connection: Connection, queue: str, now: int) -> list[Front]:
    read = partial(front_of_lane, connection, shard.slots.owned, (queue, PARKED), b"")
    oldest = await read(now, _PARKED_AT_EACH_END)
    newest = await read(now - _BRIEF_MICROS, _PARKED_AT_EACH_END, newest_first=True)
    times = {identity: since for identity, since, _ in [*oldest, *newest]}
    return [Front(identity=identity, since=since, parked=True) for identity, since in times.items()]


async def _front_of(
    shard: Shard, connection: Connection, queue: QueueState, lane: int, tenant: bytes, now: int
) -> Front | None:
    """A leased task stays in its lane, mostly at the front."""
    leased = queue.tenants.leased[tenant] if tenant else queue.leased
    limit = 1 + (min(leased, _MOST_LEASED_PASSED) if lane < WAITING else 0)
    rows = await front_of_lane(
        connection, shard.slots.owned, (queue.name, lane), tenant, now, limit
    )
    for identity, since, owner in rows:
        if identity not in shard.leases.by_identity:
            return Front(identity=identity, since=since, lane=lane, tenant=owner * (lane < 0))
    return None
