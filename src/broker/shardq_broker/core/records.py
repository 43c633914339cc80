"""The broker's own records. They are rows in internal queues, so they move with their slots,
and a job takes them when they are due, as a worker takes tasks."""

from typing import TypeVar

from google.protobuf.message import Message

from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.rows import PARKED, QUEUE_ATTEMPTS, Row, blaming
from shardq_broker.core.runs import make_pending, new_run
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import NONCE_BYTES, names_of

M = TypeVar("M", bound=Message)


def content_of(row: Row | None, kind: type[M]) -> M:
    """The payload must be loaded. An absent record reads as an empty one."""
    if row is None:
        return kind()
    assert row.payload is not None, "the payload is not loaded"
    with blaming(row):
        return kind.FromString(row.payload)


def new_record(shard: Shard, identity: bytes, content: Message, due_at: int) -> Row:
    task = NewTask(queue=names_of(identity)[0], payload=content.SerializeToString())
    return new_run(shard, identity, task, due_at)


def bare_record(
    shard: Shard, identity: bytes, queue: str, lane: int, payload: bytes, details: bytes = b""
) -> Row:
    """Quicker than `new_record`, for those that come with every call and that no job takes."""
    return Row(
        identity=identity,
        queue=queue,
        id=shard.new_id(identity),
        lane=lane,
        ready_at=shard.now,
        due_at=shard.now,
        created_at=shard.now,
        expire_at=0,
        alarm_at=0,
        priority=0,
        attempts=0,
        max_attempts=QUEUE_ATTEMPTS,
        flags=0,
        group_length=0,
        completed_by=b"",
        tenant=b"",
        created_by=0,
        payload=payload,
        details=details,
        size=len(payload) + len(details),
    )


def store_record(shard: Shard, identity: bytes, content: Message, expire_at: int = 0) -> None:
    """Store something that is only ever read by its identity, which must be loaded."""
    row = new_record(shard, identity, content, shard.now)
    row.lane, row.expire_at, row.alarm_at = PARKED, expire_at, expire_at
    shard.transition(shard.work.rows[identity], row)


def with_content(before: Row, content: Message) -> Row:
    row = before.copy()
    # Details that are not loaded hold only the error of a lapse, which is never read.
    row.details = row.details or b""
    row.write_payload(content.SerializeToString())
    return row


def revoke_lease(shard: Shard, identity: bytes) -> None:
    """End a job's lease on this record, so that what the job later saves is ignored."""
    if lease := shard.leases.by_identity.get(identity):
        shard.end_lease(lease)


def end_record_lease(shard: Shard, token: bytes) -> Row | None:
    """End a job's lease; a transition must follow. None if the record is no longer the job's."""
    lease = shard.leases.by_identity.get(token[:-NONCE_BYTES])
    if not lease or lease.token != token or not shard.slots.serves(token):
        return None
    shard.end_lease(lease)
    return lease.row


def reschedule_record(
    shard: Shard, before: Row, due_at: int, content: Message | None = None
) -> None:
    row = with_content(before, content) if content else before.copy()
    make_pending(shard, row, due_at)
    shard.transition(before, row)
