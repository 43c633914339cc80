"""The journal: leases, counts and the id counter, as one entry for each turn."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shardq_broker.core.leases import Lease, in_batches
from shardq_broker.core.queues import QueueState
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.v1.records_pb2 import JournalEntry, LeaseBatch


def changes(shard: Shard) -> bytes:
    work = shard.work
    return _entry(shard, work.leases, work.ended_nonces, work.counts_dirty)


def snapshot(shard: Shard) -> bytes:
    filled = [queue for queue in shard.queues.values() if any(queue.counts.values())]
    return _entry(shard, shard.leases.by_identity.values(), [], filled)


class Replayed(NamedTuple):
    # Each open lease's token and the batch that it was last in.
    leases: list[tuple[bytes, LeaseBatch]]
    counts: dict[str, Mapping[int, int]]
    last: JournalEntry


def replay(entries: Iterable[bytes]) -> Replayed:
    leases: dict[bytes, tuple[bytes, LeaseBatch]] = {}
    counts: dict[str, Mapping[int, int]] = {}
    entry = JournalEntry()
    for data in entries:
        entry = JournalEntry.FromString(data)
        for batch in entry.leases:
            for token in batch.tokens:
                leases[token[-NONCE_BYTES:]] = token, batch
        for nonce in entry.ended_nonces:
            leases.pop(nonce, None)
        for each in entry.counts:
            counts[each.queue] = each.rows_by_lane
    return Replayed(list(leases.values()), counts, entry)


def _entry(
    shard: Shard, leases: Iterable[Lease], ended: list[bytes], queues: Iterable[QueueState]
) -> bytes:
    entry = JournalEntry(
        leases=in_batches(leases),
        ended_nonces=ended,
        last_serial=shard.last_serial,
        now=shard.now,
        forwarded_below=shard.forwarded_below,
        cluster_level=shard.cluster_level,
        unverified_from=shard.unverified_from,
        verified_storage_id=shard.verified_storage_id,
    )
    for queue in queues:
        counts = {lane: count for lane, count in queue.counts.items() if count}
        entry.counts.add(queue=queue.name, rows_by_lane=counts)
    return entry.SerializeToString()
