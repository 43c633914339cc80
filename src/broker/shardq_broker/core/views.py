"""A row as the API shows it."""

from functools import lru_cache

from shardq.v1 import task_pb2 as api
from shardq_broker.core.rows import (
    CANCELLED,
    CANCELLING,
    DEAD,
    DEAD_REASON_MASK,
    DEAD_REASON_SHIFT,
    DONE,
    HAS_SUCCESSOR,
    LAPSED,
    PARKED,
    QUEUE_ATTEMPTS,
    Row,
)
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import names_of
from shardq_cluster.format.times import timestamp

STATE_OF_LANE = {
    PARKED: api.TASK_STATE_PARKED,
    DONE: api.TASK_STATE_DONE,
    CANCELLED: api.TASK_STATE_CANCELLED,
    DEAD: api.TASK_STATE_DEAD,
}


def state_of(shard: Shard, row: Row) -> api.TaskState.ValueType:
    if row.lane in STATE_OF_LANE:
        return STATE_OF_LANE[row.lane]
    if row.flags & CANCELLING:
        return api.TASK_STATE_CANCELLED
    leased = row.identity in shard.leases.by_identity
    return api.TASK_STATE_LEASED if leased else api.TASK_STATE_PENDING


def state_name(shard: Shard, row: Row) -> str:
    return api.TaskState.Name(state_of(shard, row)).removeprefix("TASK_STATE_").lower()


def describe(shard: Shard, row: Row) -> api.Task:
    """With whatever of its body is loaded, and without a token."""
    lease = shard.leases.by_identity.get(row.identity) if row.lane < PARKED else None
    _, group, key = names_of(row.identity)
    task = api.Task(
        key=key, group=group, payload=row.payload or b"", id=str(row.id), tenant=row.tenant.decode()
    )
    _fill(task, row, state_of(shard, row), lease.expires_at if lease else 0)
    if lease:
        task.worker, task.progress = lease.worker, lease.progress
    if row.lane >= DONE:
        task.finish_time.CopyFrom(timestamp(row.ready_at))
    return task


def _fill(task: api.Task, row: Row, state: int, lease_expiry: int) -> None:
    task.MergeFromString(
        shared_fields(
            row.queue,
            state,
            row.due_at,
            row.created_at,
            row.expire_at,
            lease_expiry,
            row.priority,
            row.attempts + (1 if lease_expiry or row.lane == PARKED else 0),
            row.max_attempts,
            row.flags,
        )
    )
    if row.details:
        details = row.read_details()
        task.MergeFrom(details.shown)
        task.history.extend(details.history)


@lru_cache(maxsize=64)
def shared_fields(
    queue: str,
    state: api.TaskState.ValueType,
    due_at: int,
    created_at: int,
    expire_at: int,
    lease_expiry: int,
    priority: int,
    attempt: int,
    max_attempts: int,
    flags: int,
) -> bytes:
    """Tasks that were enqueued together agree on these, and timestamps are slow to build."""
    return api.Task(
        queue=queue,
        state=state,
        due_time=timestamp(due_at),
        create_time=timestamp(created_at),
        expire_time=timestamp(expire_at) if expire_at else None,
        lease_expire_time=timestamp(lease_expiry) if lease_expiry else None,
        priority=priority,
        attempt=attempt,
        max_attempts=None if max_attempts == QUEUE_ATTEMPTS else max_attempts,
        dead_reason=api.DeadReason.ValueType(flags >> DEAD_REASON_SHIFT & DEAD_REASON_MASK),
        lease_lapsed=bool(flags & LAPSED),
        has_successor=bool(flags & HAS_SUCCESSOR),
    ).SerializeToString()
