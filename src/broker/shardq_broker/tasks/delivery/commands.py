"""Wanting queues and taking tasks."""

from shardq_broker.core.leases import Lease
from shardq_broker.metrics.events import record_grant
from shardq_broker.tasks.delivery import rules
from shardq_broker.tasks.delivery.encoding import serialize_deliveries
from shardq_broker.tasks.delivery.loads import read_lane_fronts
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.v1.link_pb2 import Reply, Take


async def want(turn: Turn, call: LinkCall) -> Reply:
    change, caller = call.request.want, call.caller
    others = turn.watchers.wanting.keys() - set(change.add) if change.replace else ()
    turn.watchers.unwant(caller, [*change.remove, *others])
    await read_lane_fronts(turn, [turn.watchers.want(caller, name) for name in change.add])
    return Reply()


async def lease_tasks(turn: Turn, take: Take, ended_tokens: list[bytes] | None) -> list[Lease]:
    """The leased rows keep their bodies until the turn ends."""
    shard = turn.shard
    queue = shard.queue(take.queue, store=False)
    shard.work.hints_dirty.add(queue)
    if turn.body_bytes_left <= 0:
        return []
    rows = rules.pick(shard, queue, take)
    turn.body_bytes_left -= sum([row.size for row in rows])
    await turn.load_bodies_regardless(rows, payloads=True)
    rules.check_deliverable(rows)
    record_grant(rows, shard.now)
    return rules.grant(shard, queue, rows, take, ended_tokens)


async def take(turn: Turn, call: LinkCall) -> Reply:
    take, caller = call.request.take, call.caller
    if not caller.connected:
        return Reply()
    leases = await lease_tasks(turn, take, caller.ended_tokens if take.watch else None)
    if not leases:
        return Reply()
    reply = Reply()
    queue = turn.shard.queues[take.queue]
    weights = queue.tenants.unusual_weights(leases) if queue.has_tenants else {}
    reply.grant.tasks = serialize_deliveries(leases, weights, queue.policy)
    reply.grant.lease = leases[0].length
    reply.grant.tokens.extend([lease.token for lease in leases])
    return reply
