"""Receiving parcels from outboxes."""

from collections.abc import Iterable

from shardq_broker.features.forwarding.receipts import apply_parcel, identities_in, reason_to_skip
from shardq_broker.loop.turn import Call, Turn
from shardq_cluster.link.outcomes import AGAIN, APPLIED
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import Parcel

_TASKS_AT_ONCE = 4000


async def deliver(turn: Turn, call: Call) -> Reply:
    shard = turn.shard
    parcels = _first_parcels(call.request.deliver.parcels)
    await turn.load([identity for parcel in parcels for identity in identities_in(parcel)])
    turn.must_commit = True
    outcomes = bytearray([AGAIN]) * len(call.subjects)
    for index, parcel in enumerate(parcels):
        receipt, parcel_id = call.subjects[index], call.request.deliver.parcel_ids[index]
        if skipped := reason_to_skip(shard, receipt, parcel_id, parcel):
            outcomes[index] = skipped
        elif turn.body_bytes_left > 0:
            existing = list(filter(None, map(shard.work.rows.get, identities_in(parcel))))
            turn.body_bytes_left -= sum(row.size for row in existing)
            await turn.load_bodies_regardless(existing, payloads=False)
            apply_parcel(shard, receipt, parcel_id, parcel)
            outcomes[index] = APPLIED
    return Reply(outcomes=bytes(outcomes))


def _first_parcels(serialized: Iterable[bytes]) -> list[Parcel]:
    parcels, room = [], _TASKS_AT_ONCE
    for data in serialized:
        parcels.append(Parcel.FromString(data))
        room -= len(parcels[-1].tasks)
        if room <= 0:
            break
    return parcels
