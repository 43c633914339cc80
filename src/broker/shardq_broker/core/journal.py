"""The journal: leases, counts and the id counter, as one entry for each turn."""

from collections.abc import Iterable

from shardq_broker.core.leases import Lease, in_batches
from shardq_broker.core.queues import QueueState
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.v1.records_pb2 import JournalEntry, LeaseBatch


def changes(shard: Shard) -> bytes:
    work = shard.work
    return _entry(shard, work.leases, work.ended_nonces, work.counts_dirty)


def snapshot(shard: Shard) -> bytes:
    return _entry(shard, shard.leases.by_identity.values(), [], shard.queues.values())


def replay(shard: Shard, entries: Iterable[bytes]) -> list[LeaseBatch]:
    """Restore the counts and the counter. Returns the open leases, whose rows must be read."""
    open_leases: dict[bytes, tuple[bytes, int, int]] = {}
    for data in entries:
        entry = JournalEntry.FromString(data)
        for batch in entry.leases:
            for token in batch.tokens:
                open_leases[token[-NONCE_BYTES:]] = token, batch.expires_at, batch.length
        for nonce in entry.ended_nonces:
            open_leases.pop(nonce, None)
        for counts in entry.counts:
            queue = shard.queue(counts.queue)
            queue.counts.clear()
            queue.counts.update(counts.rows_by_lane)
        shard.last_serial = entry.last_serial
    return [
        LeaseBatch(tokens=[token], expires_at=expires_at, length=length)
        for token, expires_at, length in open_leases.values()
    ]


def _entry(
    shard: Shard, leases: Iterable[Lease], ended: list[bytes], queues: Iterable[QueueState]
) -> bytes:
    entry = JournalEntry(
        leases=in_batches(leases), ended_nonces=ended, last_serial=shard.last_serial
    )
    for queue in queues:
        counts = {lane: count for lane, count in queue.counts.items() if count}
        entry.counts.add(queue=queue.name, rows_by_lane=counts)
    return entry.SerializeToString()
