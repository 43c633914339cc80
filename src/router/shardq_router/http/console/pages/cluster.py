"""Shards, standbys, slots and moves."""

from starlette.responses import Response

from shardq.v1.admin_service_pb2 import GetClusterRequest
from shardq_router.http.console.visit import Visit


async def show(visit: Visit) -> Response:
    cluster = await visit.call(GetClusterRequest())
    surplus = sum(max(0, shard.slots - shard.wanted_slots) for shard in cluster.shards)
    visit.lacks(shard.name for shard in cluster.shards if shard.slots and not shard.serving)
    return visit.render("cluster", cluster=cluster, slots_to_move=surplus)
