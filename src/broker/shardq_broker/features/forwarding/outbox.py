"""Changes for other slots. They are stored with their cause, and applied once at their target."""

from collections import defaultdict
from collections.abc import Iterable

from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.records import new_record
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import identity_in, names_of, slot_for, slot_of
from shardq_cluster.format.records import OUTBOX, RECEIPTS
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.records_pb2 import Parcel

_PARCEL_BYTES = 1 << 20
_PARCEL_TASKS = 500


def send(shard: Shard, cause: bytes, target_slot: int, parcel: Parcel) -> bytes:
    """Returns the parcel's identity. Those for one slot form a group, and so keep their order."""
    identity = identity_in(slot_of(cause), OUTBOX, str(target_slot), str(shard.last_serial + 1))
    shard.transition(None, new_record(shard, identity, parcel, due_at=0))
    return identity


def send_tasks(shard: Shard, cause: bytes, tasks: Iterable[NewTask]) -> dict[int, bytes]:
    """Returns the identity of the last parcel for each slot."""
    by_slot = defaultdict(list)
    for task in tasks:
        by_slot[slot_for(task.group or task.key)].append(task)
    sent = {}
    for slot, some in by_slot.items():
        parcel, size = Parcel(), 0
        for task in some:
            if size > _PARCEL_BYTES or len(parcel.tasks) == _PARCEL_TASKS:
                send(shard, cause, slot, parcel)
                parcel, size = Parcel(), 0
            parcel.tasks.append(task)
            size += task.ByteSize()
        sent[slot] = send(shard, cause, slot, parcel)
    return sent


def receipt_for(parcel: bytes) -> bytes:
    """The identity, in the target slot, of the receipt for parcels from this one's slot."""
    return identity_in(int(names_of(parcel)[1]), RECEIPTS, "", str(slot_of(parcel)))


def retry_delay(age: int) -> int:
    """Grows with a parcel's age, so that a long outage does not keep the shard busy retrying."""
    return min(max(age // 10, SECOND // 2), 10 * SECOND)
