"""Carries parcels from the outbox to the owners of their target slots."""

from collections.abc import Sequence

from shardq_broker.core.records import end_record_lease
from shardq_broker.core.runs import retry
from shardq_broker.features.forwarding.outbox import receipt_for, retry_delay
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.record_consumer import RecordConsumer
from shardq_broker.loop.turn import Turn
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import OUTBOX
from shardq_cluster.link.outcomes import APPLIED
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Deliver, Request
from shardq_cluster.v1.records_pb2 import Parcel


class Forwarder:
    def __init__(self, leader: Leader, peers: ShardClient) -> None:
        self._leader = leader
        self._peers = peers
        self._records = RecordConsumer(leader, OUTBOX, Parcel, at_once=500)

    async def run_once(self) -> float:
        parcels = await self._records.next_records()
        topology = self._peers.topology
        # Parcels for a shard that is away must not hold up the others.
        sendable = [
            parcel
            for parcel in parcels
            if topology.owners[slot_of(receipt_for(parcel.identity))] in topology.leaders
        ]

        def request_for(indexes: Sequence[int]) -> Request:
            some = [sendable[index] for index in indexes]
            return Request(
                deliver=Deliver(
                    parcel_ids=[p.id for p in some],
                    parcels=[p.content.SerializeToString() for p in some],
                )
            )

        receipts = [receipt_for(parcel.identity) for parcel in sendable]
        outcomes = await self._peers.scatter(receipts, request_for, repeatable=True)
        applied = {
            p.token for p, outcome in zip(sendable, outcomes, strict=True) if outcome == APPLIED
        }

        async def save_outcomes(turn: Turn) -> None:
            shard = turn.shard
            for parcel in parcels:
                if not (row := end_record_lease(shard, parcel.token)):
                    continue
                if parcel.token in applied:
                    shard.transition(row, None)
                else:
                    # It keeps its group, so that no later parcel overtakes it.
                    delay = retry_delay(shard.now - row.created_at)
                    retry(shard, row, row.copy(), shard.now + delay)

        await self._leader.perform(save_outcomes)
        return 0
