"""The parts of the operations' job that find chains, schedules and output, and compact journals."""

import asyncio

from google.protobuf.empty_pb2 import Empty

from shardq.v1.admin_service_pb2 import Operation, TaskFilter
from shardq.v1.chain_service_pb2 import Chain, ChainFilter
from shardq_broker.core.rows import ID_BYTES
from shardq_cluster.errors import Unreachable
from shardq_cluster.format.records import CHAINS, SCHEDULES, chain_identity, schedule_identity
from shardq_cluster.link.pages import ask_every_shard, in_order, read_every_slot
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ListRecords, PurgeOutput, Request
from shardq_cluster.v1.records_pb2 import ScheduleRecord

_RECORDS_AT_ONCE = 250
_MOST_LOOKS, _LOOK_SECONDS = 100, 0.03


async def find_chains(
    peers: ShardClient, action: Operation, after: bytes
) -> tuple[list[bytes], bytes]:
    """As subjects, and the next place. The newest come first, so no chain gets the
    resource of one that is erased."""
    if peers.topology.level < 3:
        raise Unreachable("erasing chains needs every broker upgraded")
    wanted = ChainFilter(tenant=action.filter.tenant or None)
    asked = ListRecords(queue=CHAINS, after=after, chains=wanted)
    found, reached = await _records(peers, asked)
    chains = map(Chain.FromString, found)
    return [chain_identity(each.resource, each.id) + bytes(ID_BYTES) for each in chains], reached


async def find_schedules(peers: ShardClient, tenant: str) -> list[bytes]:
    """As subjects."""
    asked, names = ListRecords(queue=SCHEDULES), []
    while True:
        found, asked.after = await _records(peers, asked)
        schedules = (ScheduleRecord.FromString(each).schedule for each in found)
        names += [each.name for each in schedules if each.task.tenant == tenant]
        if not asked.after:
            return [schedule_identity(name) + bytes(ID_BYTES) for name in names]


async def compact_journals(peers: ShardClient) -> None:
    """They have the keys and the progress of tasks that were leased."""
    if peers.topology.level >= 3:
        await ask_every_shard(peers, Request(compact_journal=Empty()))


async def purge_output(peers: ShardClient, wanted: TaskFilter, until: int) -> None:
    """Waits until the output of deleted tasks has gone. If a whole queue, tenant or cluster is
    erased, that includes what lingers of its tasks that had gone by `until`."""
    if peers.topology.level < 3:
        return
    is_whole = {field.name for field, _ in wanted.ListFields()} <= {"queue", "tenant"}
    asked = PurgeOutput(queue=wanted.queue, tenant=wanted.tenant, until=until if is_whole else 0)
    for _ in range(_MOST_LOOKS):
        replies = await ask_every_shard(peers, Request(purge_output=asked))
        if not any(reply.count for reply in replies):
            return
        await asyncio.sleep(_LOOK_SECONDS)
    raise Unreachable("the tasks' output is still being erased")


async def _records(peers: ShardClient, asked: ListRecords) -> tuple[list[bytes], bytes]:
    asked.limit = _RECORDS_AT_ONCE
    pages = await read_every_slot(peers, Request(list_records=asked))
    found, reached = in_order(pages, lambda page: page.items)
    return [item for _, item in found], reached
