"""Storing what a lease appends."""

from collections.abc import Iterator

from shardq.limits import MAX_OUTPUT_BYTES
from shardq.v1.task_pb2 import SETTLE_OUTCOME_APPLIED, TASK_STATE_LEASED
from shardq.v1.task_service_pb2 import OutputAppend
from shardq_broker.core.leases import Lease
from shardq_broker.core.records import bare_record
from shardq_broker.core.rows import PARENT, PARKED
from shardq_broker.core.shard import Shard
from shardq_broker.features.output.lifetime import open_output
from shardq_broker.features.output.names import chunk_identity, readers_of
from shardq_broker.features.output.pages import items_of, page_of
from shardq_broker.features.output.tails import Tail, Tails
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.format.records import OUTPUT_CHUNKS
from shardq_cluster.link.outcomes import OUT_OF_ORDER, OUTPUT_FULL
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import Details, OutputChunk, OutputMark

# A reader gets whole chunks, so these bound what it is sent at once.
_CHUNK_BYTES = 64 << 10
_CHUNK_ITEMS = 500


def append(
    shard: Shard, lease: Lease, asked: OutputAppend, news: dict[bytes, Reply]
) -> tuple[int, list[bytes]]:
    """The outcome, and the values that were new. The task's tail must be loaded.

    The answer for the readers that wait is added to `news`.
    """
    task, nonce = lease.row.identity, lease.token[-NONCE_BYTES:]
    tail = shard.states.of(Tails).get(task)
    mark = tail.mark if tail else OutputMark()
    stored = mark.lease_items if mark.nonce == nonce else 0
    if asked.offset > stored:
        return OUT_OF_ORDER, []
    if not (values := asked.values[stored - asked.offset :]):
        return SETTLE_OUTCOME_APPLIED, []
    size = sum(map(len, values))
    if mark.run_bytes + size > MAX_OUTPUT_BYTES:
        return OUTPUT_FULL, []
    tail = tail or open_output(shard, lease.row)
    is_small = size <= _CHUNK_BYTES and len(values) <= _CHUNK_ITEMS
    for part in [values] if is_small else _in_chunks(values):
        _store_chunk(shard, lease, tail, part)
        if tail.head.followed:
            _tell_readers(shard, task, tail, part, news)
    return SETTLE_OUTCOME_APPLIED, values


def _in_chunks(values: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    for index, value in enumerate(values):
        size += len(value)
        if index > start and (size > _CHUNK_BYTES or index - start == _CHUNK_ITEMS):
            yield values[start:index]
            start, size = index, len(value)
    yield values[start:]


def _store_chunk(shard: Shard, lease: Lease, tail: Tail, values: list[bytes]) -> None:
    task, nonce, before = lease.row.identity, lease.token[-NONCE_BYTES:], tail.mark
    goes_on, after = before.nonce == nonce, before.last
    details = Details()
    mark = details.output
    mark.last = after + len(values)
    mark.attempt = lease.row.attempts + 1
    # A workflow goes on from its record, so a later wake does not emit the run's items again.
    resumes = bool(lease.row.flags & PARENT and before.run_bytes)
    mark.delivery = before.delivery + (not (goes_on or resumes))
    mark.nonce = nonce
    mark.lease_items = len(values) + (before.lease_items if goes_on else 0)
    mark.run_bytes = before.run_bytes + sum(map(len, values))
    identity = chunk_identity(task, tail.head.id, mark.last)
    payload = OutputChunk(values=values).SerializeToString()
    row = bare_record(shard, identity, OUTPUT_CHUNKS, PARKED, payload, details.SerializeToString())
    shard.transition(None, row)
    tail.mark = mark


def _tell_readers(
    shard: Shard, task: bytes, tail: Tail, values: list[bytes], news: dict[bytes, Reply]
) -> None:
    """They get the turn's first chunk, and ask for the rest."""
    mark, after = tail.mark, tail.mark.last - len(values)
    items = items_of(mark, values, after)
    tail.remember(after, items)
    if (readers := readers_of(task)) in shard.awaited and readers not in news:
        news[readers] = page_of(tail.head.id, items, mark.last, mark.last, TASK_STATE_LEASED)
