"""Changes for other slots. They are stored with their cause, and applied once at their target."""

from collections import defaultdict
from collections.abc import Iterable

from google.protobuf.message import Message

from shardq.limits import MAX_RESPONSE_BYTES
from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.records import new_record
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import identity_in, names_of, slot_for, slot_of
from shardq_cluster.format.records import PARCELS, RECEIPTS
from shardq_cluster.format.times import SECOND, micros
from shardq_cluster.v1.records_pb2 import (
    Ending,
    Order,
    Parcel,
)

_PARCEL_BYTES = 1 << 20
_PARCEL_TASKS = 500
# A forwarder of their own carries these, so that no other parcel waits for them.
LARGE_PARCELS_PRIORITY = -1


def send(shard: Shard, cause: bytes, target_slot: int | None, parcel: Parcel) -> bytes:
    """Returns the parcel's identity. Those for one slot form a group, and so keep their order."""
    group = "" if target_slot is None else str(target_slot)
    identity = identity_in(slot_of(cause), PARCELS, group, str(shard.last_serial + 1))
    parcel.created_at = shard.now
    row = new_record(shard, identity, parcel, due_at=0)
    if group and row.size > MAX_RESPONSE_BYTES:
        # It gets its lane when it becomes the head of its group. No bundle is this large.
        row.priority = LARGE_PARCELS_PRIORITY
    # A bulk operation waits for all that is as old as it is.
    caused: list[Order | Ending] = [*parcel.orders, *parcel.endings]
    times = [micros(each.cause.create_time) for each in caused if each.HasField("cause")]
    row.created_at = min([shard.now, *times])
    shard.transition(None, row)
    return identity


def send_items(
    shard: Shard, cause: bytes, slot: int, field: str, items: Iterable[Message], origin_at: int = 0
) -> bytes:
    """Send them in this field of as many parcels as they need. Returns the last one's identity."""
    parcel, size = Parcel(origin_at=origin_at), 0
    for item in items:
        if size > _PARCEL_BYTES or len(getattr(parcel, field)) == _PARCEL_TASKS:
            send(shard, cause, slot, parcel)
            parcel, size = Parcel(origin_at=origin_at), 0
        getattr(parcel, field).append(item)
        size += item.ByteSize()
    return send(shard, cause, slot, parcel)


def send_tasks(shard: Shard, cause: bytes, tasks: Iterable[NewTask]) -> dict[int, bytes]:
    """Returns the identity of the last parcel for each slot."""
    by_slot = _by_slot(tasks)
    return {slot: send_items(shard, cause, slot, "tasks", some) for slot, some in by_slot.items()}


def send_follow_ups(shard: Shard, cause: bytes, tasks: Iterable[NewTask], origin_at: int) -> None:
    """As `send_tasks`, but tasks for many slots share a parcel: a bundle.

    Bundles are in no order, so a slot's tasks are never split between two.
    """
    bundle, size = Parcel(origin_at=origin_at), 0
    for slot, some in (by_slot := _by_slot(tasks)).items():
        needed = sum(task.ByteSize() for task in some)
        if len(by_slot) == 1 or needed > _PARCEL_BYTES or len(some) > _PARCEL_TASKS:
            send_items(shard, cause, slot, "tasks", some, origin_at)
            continue
        if size + needed > _PARCEL_BYTES or len(bundle.tasks) + len(some) > _PARCEL_TASKS:
            send(shard, cause, None, bundle)
            bundle, size = Parcel(origin_at=origin_at), 0
        bundle.tasks.extend(some)
        size += needed
        shard.work.bundled += len(some)
    if bundle.tasks:
        send(shard, cause, None, bundle)


def parts_of(identity: bytes, parcel_id: int, parcel: Parcel) -> list[tuple[bytes, Parcel]]:
    """What goes to each target slot, with the identity of its receipt there."""
    if target := names_of(identity)[1]:
        # Format 1, whose parcels have no time, has one receipt for each pair of slots.
        key = f"#{parcel_id}" if parcel.created_at else str(slot_of(identity))
        return [(identity_in(int(target), RECEIPTS, "", key), parcel)]
    return [
        (
            identity_in(slot, RECEIPTS, "", f"#{parcel_id}"),
            Parcel(tasks=some, created_at=parcel.created_at, origin_at=parcel.origin_at),
        )
        for slot, some in _by_slot(parcel.tasks).items()
    ]


def _by_slot(tasks: Iterable[NewTask]) -> dict[int, list[NewTask]]:
    by_slot = defaultdict(list)
    for task in tasks:
        by_slot[slot_for(task.group or task.key)].append(task)
    return by_slot


def retry_delay(age: int) -> int:
    """Grows with a parcel's age, so that a long outage does not keep the shard busy retrying."""
    return min(max(age // 10, SECOND // 2), 10 * SECOND)
