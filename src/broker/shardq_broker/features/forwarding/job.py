"""Carries parcels to the owners of their target slots, and deletes receipts that are spent."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from google.protobuf.empty_pb2 import Empty

from shardq_broker.core.parcels import parts_of, retry_delay
from shardq_broker.core.records import end_record_lease
from shardq_broker.core.rows import END, PARKED
from shardq_broker.core.runs import retry
from shardq_broker.features.forwarding.commands import delete_receipts
from shardq_broker.tasks.records.job import RecordConsumer
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Stage, Turn
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import PARCELS, RECEIPTS
from shardq_cluster.link.outcomes import APPLIED
from shardq_cluster.link.pages import covers_every_slot
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Deliver, Request
from shardq_cluster.v1.records_pb2 import Parcel

_SWEEP_SECONDS = 10


class Forwarder:
    def __init__(self, leader: Leader, peers: ShardClient, priority: int = 0) -> None:
        self._leader = leader
        self._peers = peers
        self._records = RecordConsumer(
            leader, PARCELS, Parcel, at_once=500, max_bytes=256 << 10, priority=priority
        )

    async def run_once(self) -> float:
        parcels = await self._records.next_records()
        topology = self._peers.topology
        parts = [
            (each, receipt, part)
            for each in parcels
            for receipt, part in parts_of(each.identity, each.id, each.content)
        ]
        # Parts for a shard that is away must not hold up the others.
        sendable = [it for it in parts if topology.owners[slot_of(it[1])] in topology.leaders]

        def request_for(indexes: Sequence[int]) -> Request:
            some = [sendable[index] for index in indexes]
            ids, data = [it[0].id for it in some], [it[2].SerializeToString() for it in some]
            return Request(deliver=Deliver(parcel_ids=ids, parcels=data))

        receipts = [receipt for _, receipt, _ in sendable]
        outcomes = await self._peers.scatter(receipts, request_for, repeatable=True)
        unapplied = Counter(each.token for each, _, _ in parts)
        unapplied.subtract(
            it[0].token
            for it, outcome in zip(sendable, outcomes, strict=True)
            if outcome == APPLIED
        )

        async def save_outcomes(turn: Turn) -> None:
            shard = turn.shard
            for parcel in parcels:
                if not (row := end_record_lease(shard, parcel.token)):
                    continue
                if not unapplied[parcel.token]:
                    shard.transition(row, None)
                else:
                    # It keeps its group, so that no later parcel overtakes it.
                    delay = retry_delay(shard.now - row.created_at)
                    retry(shard, row, row.copy(), shard.now + delay)

        await self._leader.perform(save_outcomes)
        return 0


class ReceiptSweeper:
    """Once a parcel is deleted, one number stands for its receipt and all older ones."""

    def __init__(self, leader: Leader, peers: ShardClient) -> None:
        self._leader = leader
        self._peers = peers

    async def run_once(self) -> float:
        receipts = self._leader.shard.queues.get(RECEIPTS)
        if not (receipts and receipts.counts[PARKED]):
            return _SWEEP_SECONDS
        replies, _ = await self._peers.ask_all(Request(oldest_parcel=Empty()))
        # A parcel in a slot that was moving, or on a shard that is away, may have been missed.
        if covers_every_slot([reply.page for reply in replies.values()]):
            below, position = min(reply.count for reply in replies.values()), 0
            while position < END:
                step = partial(delete_receipts, below=below, position=position)
                position = await self._leader.perform(step, Stage.ALONE)
        return _SWEEP_SECONDS
