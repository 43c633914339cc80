"""Applying each parcel once. The receipt commits together with the parcel's changes."""

from shardq_broker.core.records import content_of, store_record
from shardq_broker.core.rows import SLOT_BITS
from shardq_broker.core.shard import Shard
from shardq_broker.tasks.enqueue.rules import enqueue
from shardq_broker.tasks.signals.rules import signal
from shardq_cluster.format.identity import identity_of
from shardq_cluster.link.outcomes import AGAIN, APPLIED, NOT_YET
from shardq_cluster.v1.records_pb2 import Parcel, Receipt


def identities_in(parcel: Parcel) -> list[bytes]:
    refs = parcel.tasks or [parcel.signal_to]
    return [identity_of(ref.queue, ref.group, ref.key) for ref in refs]


def reason_to_skip(shard: Shard, receipt: bytes, parcel_id: int, parcel: Parcel) -> int:
    """The outcome for a parcel that must not be applied now, or else 0."""
    if not shard.slots.serves(receipt):
        return AGAIN
    if parcel_id <= content_of(shard.work.rows[receipt], Receipt).last_parcel_id:
        return APPLIED
    if not (parcel.tasks or parcel.HasField("signal_to")):
        # It is from a newer node, and must wait until we understand it.
        return NOT_YET
    if any(shard.queue(task.queue).settings.deleting for task in parcel.tasks):
        return NOT_YET
    return 0


def apply_parcel(shard: Shard, receipt: bytes, parcel_id: int, parcel: Parcel) -> None:
    """The rows that it names need their details."""
    identities = identities_in(parcel)
    for identity, task in zip(identities, parcel.tasks, strict=False):
        enqueue(shard, identity, task)
    # A signal for a task that has finished or gone has nobody to wake.
    if parcel.HasField("signal_to") and (row := shard.work.rows[identities[0]]):
        signal(shard, row, parcel.signal)
    # So a peer that is restored learns from us where its ids must go on.
    shard.last_serial = max(shard.last_serial, parcel_id >> SLOT_BITS)
    store_record(shard, receipt, Receipt(last_parcel_id=parcel_id))
