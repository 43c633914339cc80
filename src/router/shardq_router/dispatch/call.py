"""Await, and Call: a task that is awaited from the moment it is stored."""

import asyncio

from google.protobuf.empty_pb2 import Empty

from shardq.v1.task_pb2 import ON_CONFLICT_KEEP, NewTask, Task
from shardq_cluster.errors import Invalid, NotFound
from shardq_cluster.link.outcomes import FULL
from shardq_cluster.link.shard_client import InDoubt, ShardClient
from shardq_cluster.v1.link_pb2 import Reply, Request
from shardq_router.dispatch.dispatcher import Dispatcher
from shardq_router.requests.batches import Batch
from shardq_router.requests.enqueue import QUOTA_LAG_SECONDS, refusal


async def wait(shards: ShardClient, identity: bytes, *, for_call: bool = False) -> Task:
    asked = Request(subjects=[identity], wait=Empty(), for_call=for_call)
    return (await shards.call(asked, repeatable=True, seconds=None)).task


async def call(shards: ShardClient, dispatcher: Dispatcher, task: NewTask) -> Task:
    if task.on_conflict > ON_CONFLICT_KEEP:
        if not task.request_id:
            raise Invalid(
                "on_conflict must be KEEP, or the task needs a request_id for a safe repeat"
            )
        shards.require_level(3, "a Call with this on_conflict")
    try:
        batch = Batch([task], shards.topology.max_payloads)
    except Invalid as invalid:
        raise Invalid(invalid.problem, invalid.field, invalid.reason) from None

    async def ask() -> Reply:
        return await shards.call(Request(subjects=batch.identities, call=task), seconds=None)

    dispatcher.expect(batch.identities[0], task)
    try:
        reply = await ask()
        if FULL in reply.outcomes:
            await asyncio.sleep(QUOTA_LAG_SECONDS)
            reply = await ask()
    except InDoubt as doubt:
        # The task may have run and been forgotten, so only the caller may send it again.
        try:
            return await wait(shards, batch.identities[0], for_call=True)
        except NotFound:
            raise doubt from None
    if reply.outcomes:
        raise refusal(shards, batch.identities[0], reply.outcomes[0])
    return reply.task
