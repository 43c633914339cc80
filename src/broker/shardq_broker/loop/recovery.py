"""Rebuilding a shard's memory. The cost follows its open leases and queues, not its tasks."""

from collections.abc import Iterable

from shardq_broker.core import journal
from shardq_broker.core.leases import Lease
from shardq_broker.core.shard import GRACE, Shard, WorkingSet
from shardq_broker.store import reads
from shardq_broker.store.session import Connection
from shardq_cluster.format.identity import INTERNAL, NONCE_BYTES
from shardq_cluster.v1.records_pb2 import LeaseBatch, QueueSettings

_ROWS_AT_ONCE = 5000


async def recover(shard: Shard, connection: Connection, entries: list[bytes]) -> None:
    for data in await reads.queue_settings(connection):
        shard.configure(QueueSettings.FromString(data))
    dropped = await reopen_leases(shard, connection, journal.replay(shard, entries))
    shard.work = WorkingSet(ended_nonces=[token[-NONCE_BYTES:] for token in dropped])


async def reopen_leases(
    shard: Shard, connection: Connection, batches: Iterable[LeaseBatch]
) -> list[bytes]:
    """Returns the tokens left out: those on internal records, whose holder was a past leader."""
    leases = [(token, batch) for batch in batches for token in batch.tokens]
    dropped = []
    for start in range(0, len(leases), _ROWS_AT_ONCE):
        some = leases[start : start + _ROWS_AT_ONCE]
        found = await reads.rows_named(connection, [token[:-NONCE_BYTES] for token, _ in some])
        rows = {row.identity: row for row in found}
        for token, batch in some:
            row = rows.get(token[:-NONCE_BYTES])
            if row is None or row.queue.startswith(INTERNAL):
                dropped.append(token)
                continue
            row.payload = None
            expires_at = max(batch.expires_at, shard.now + GRACE)
            shard.open_leases([Lease(row, token, expires_at, batch.length)])
    return dropped
