"""The link's requests for reports."""

from shardq_broker.loop.leader import Leader
from shardq_broker.reports import queues, records, search
from shardq_broker.store.listings import Readers
from shardq_cluster.v1.link_pb2 import Reply, Request


async def count_tasks(leader: Leader, readers: Readers, request: Request) -> Reply:
    return Reply(count=queues.count_tasks(leader.shard))


async def read_queues(leader: Leader, readers: Readers, request: Request) -> Reply:
    async with readers.connection() as connection:
        asked, now = request.read_queues, leader.clock.now()
        return Reply(queues=await queues.read_queues(leader.shard, connection, asked, now))


async def list_tasks(leader: Leader, readers: Readers, request: Request) -> Reply:
    async with readers.connection() as connection:
        return Reply(page=await search.list_tasks(leader.shard, connection, request.list_tasks))


async def list_records(leader: Leader, readers: Readers, request: Request) -> Reply:
    async with readers.connection() as connection:
        asked = request.list_records
        return Reply(page=await records.list_records(leader.shard, connection, asked))
