"""Creating many plain tasks at once.

It has the effect that `enqueue` would have on each task in turn, or else changes nothing.
"""

from collections.abc import Sequence
from itertools import count

from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.rows import (
    ID_BITS,
    OF_TENANT,
    SLOT_BITS,
)
from shardq_broker.core.runs import due_time, new_run
from shardq_broker.core.shard import Shard


def create_all(
    shard: Shard,
    identities: Sequence[bytes],
    shared_fields: NewTask,
    payloads: Sequence[bytes],
    tenants: Sequence[bytes],
) -> bool:
    """`enqueue`, for new and ungrouped tasks that differ only in key, payload and tenant.

    `tenants` is empty if the shared fields have the tenant of all.
    """
    work = shard.work
    if (
        shared_fields.group
        or shared_fields.queue in shard.gated_queues
        or any(map(work.rows.__getitem__, identities))
        or len(absent := dict.fromkeys(identities)) < len(identities)
        or not work.stored.keys().isdisjoint(absent.keys())
        or not shard.slots.serves_all(identities)
    ):
        return False
    first_serial = shard.last_serial + 1
    template = new_run(shard, identities[0], shared_fields, due_time(shared_fields, shard.now))
    rows = [template.copy() for _ in identities]
    for serial, row, identity, payload in zip(count(first_serial), rows, identities, payloads):
        row.identity, row.payload = identity, payload
        row.id = serial << SLOT_BITS | identity[0] << 8 | identity[1]
        row.size += len(payload)
    if tenants:
        template.lane += OF_TENANT
        for row, tenant in zip(rows, tenants, strict=True):
            row.tenant, row.lane = tenant, template.lane
    queue = shard.queues[template.queue]
    shard.last_serial += len(rows) - 1
    queue.totals.enqueued += len(rows) - 1
    shard.changes += 1
    work.rows.update(zip(identities, rows, strict=True))
    work.stored.update(absent)
    work.counts_dirty.add(queue)
    if queue.wanted:
        queue.enter(rows, shard.now)
    queue.counts[template.lane] += len(rows)
    if template.alarm_at:
        shard.next_alarm = min(shard.next_alarm, template.alarm_at << ID_BITS)
    return True
