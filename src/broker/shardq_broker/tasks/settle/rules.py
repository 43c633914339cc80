"""How a lease ends: by a settlement, or by lapsing. The row needs its details."""

from shardq.limits import MAX_RESPONSE_BYTES
from shardq.v1 import task_pb2 as api
from shardq_broker.core.leases import Lease
from shardq_broker.core.parcels import send_follow_ups
from shardq_broker.core.reach import origin_of
from shardq_broker.core.rows import (
    BACKING_OFF,
    CANCELLED,
    CANCELLING,
    CHILD,
    DEAD,
    DONE,
    HAS_SUCCESSOR,
    LAPSED,
    PARKED,
    QUEUE_ATTEMPTS,
    STARTED,
    STEP,
    Row,
)
from shardq_broker.core.runs import (
    due_time,
    finish,
    fits_delivery,
    follow_with_successor,
    later,
    retry,
    start_over,
)
from shardq_broker.core.shard import Shard
from shardq_broker.tasks.signals.rules import wake
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.format.times import micros, timestamp
from shardq_cluster.link.outcomes import TOO_LARGE, UNDELIVERABLE, UNKNOWN
from shardq_cluster.v1.records_pb2 import Details
from shardq_cluster.values.error_text import abridged

_ACTIONS = {"complete", "fail", "reschedule", "release", "extend", "park"}
_LAST_ATTEMPTS = 10
# Such a worker never sees the task, so this is the only place where people find the cause.
_TOO_LARGE_BY_DEFAULT = (
    "; its payload is over the 4 MiB that a gRPC client receives by default, so check that its "
    "worker accepts more"
)


def settle(shard: Shard, token: bytes, settlement: api.Settlement) -> int:
    """Returns a SettleOutcome. If the lease has ended, its row must be loaded."""
    identity = token[:-NONCE_BYTES]
    lease = shard.leases.by_identity.get(identity)
    action = settlement.WhichOneof("action")
    if lease is None or lease.token != token:
        row = lease.row if lease else shard.retained(identity)
        repeated = action == "complete" and row and row.completed_by == token[-NONCE_BYTES:]
        return api.SETTLE_OUTCOME_APPLIED if repeated else api.SETTLE_OUTCOME_STALE

    before = lease.row
    if before.flags & CANCELLING:
        if action != "extend":
            _end_cancelled(shard, lease)
        return api.SETTLE_OUTCOME_CANCELLED
    if action not in _ACTIONS:
        outcomes = (hooks.settle(shard, lease, settlement) for hooks in shard.hooks)
        # It may be from a newer node. Guessing could end the lease in a way that nobody meant.
        return next(filter(None, outcomes), UNKNOWN)
    if action == "extend":
        if settlement.extend.HasField("progress"):
            lease.progress = settlement.extend.progress
        shard.renew_lease(lease, shard.now + (micros(settlement.extend.lease) or lease.length))
        return api.SETTLE_OUTCOME_APPLIED

    if (
        before.flags & STEP
        and len(settlement.complete.result) > before.read_details().shown.chain.max_result_bytes
    ):
        return TOO_LARGE
    if action == "reschedule" and not fits_delivery(before, len(settlement.reschedule.payload)):
        return UNDELIVERABLE

    if action in ("complete", "reschedule"):
        _end_in_success(shard, lease)
        before = lease.row
    else:
        shard.end_lease(lease)
    if action == "complete":
        _complete(shard, lease, settlement.complete)
    elif action == "fail":
        _fail(shard, lease, settlement.fail, shard.now)
    elif action == "reschedule":
        _run_again(shard, before, settlement.reschedule)
    elif action == "release":
        _release(shard, before, micros(settlement.release.delay))
    else:
        _park(shard, before, settlement.park)
    return api.SETTLE_OUTCOME_APPLIED


def lapse(shard: Shard, lease: Lease) -> None:
    if lease.row.flags & CANCELLING:
        _end_cancelled(shard, lease)
    else:
        shard.end_lease(lease)
        failure = api.Fail(error="the lease lapsed before the task was settled")
        if lease.row.size - len(lease.row.details or b"") > MAX_RESPONSE_BYTES:
            failure.error += _TOO_LARGE_BY_DEFAULT
        _fail(shard, lease, failure, lease.expires_at, LAPSED)


def _end_cancelled(shard: Shard, lease: Lease) -> None:
    shard.end_lease(lease)
    before = lease.row
    if before.flags & HAS_SUCCESSOR:
        follow_with_successor(shard, before, before.completed_by)
    else:
        row = before.copy()
        row.attempts += 1
        finish(shard, before, row, CANCELLED)


def _end_in_success(shard: Shard, lease: Lease) -> None:
    for hooks in shard.hooks_for(lease.row):
        hooks.succeeded(shard, lease)
    shard.end_lease(lease)
    shard.queues[lease.row.queue].note_successes([lease.row])


def _complete(shard: Shard, lease: Lease, complete: api.Complete) -> None:
    before, row = lease.row, lease.row.copy()
    row.attempts += 1
    row.completed_by = lease.token[-NONCE_BYTES:]
    if complete.result or complete.headers:
        details = row.read_details()
        details.shown.result = complete.result
        details.shown.result_headers.update(complete.headers)
        row.write_details(details)
    finish(shard, before, row, DONE)
    if complete.follow_ups:
        for task in complete.follow_ups:
            task.tenant = task.tenant or row.tenant.decode()
        send_follow_ups(
            shard, row.identity, complete.follow_ups, origin_of(row) if row.tenant else 0
        )


def _fail(shard: Shard, lease: Lease, fail: api.Fail, ended_at: int, lapsed: int = 0) -> None:
    before, row = lease.row, lease.row.copy()
    queue = shard.queues[row.queue]
    policy = queue.policy
    queue.totals.failed += 1
    if not fail.permanent:
        queue.note_failure(row.tenant, is_probe=lease.probe)
    counted = fail.permanent or not lease.probe
    row.attempts = min(row.attempts + counted, 2**31 - 2)
    row.flags = row.flags & ~LAPSED | lapsed | BACKING_OFF
    details = row.read_details()
    details.shown.last_error = fail.error
    _add_to_history(details, lease, fail, ended_at)
    row.write_details(details)
    allowed = policy.max_attempts if row.max_attempts == QUEUE_ATTEMPTS else row.max_attempts
    if fail.permanent:
        finish(shard, before, row, DEAD, api.DEAD_REASON_PERMANENT_FAILURE, uncaught=fail.uncaught)
    elif counted and 0 < allowed <= row.attempts:
        finish(shard, before, row, DEAD, api.DEAD_REASON_ATTEMPTS_EXHAUSTED)
    elif fail.HasField("retry_delay"):
        retry(shard, before, row, later(ended_at, micros(fail.retry_delay)))
    else:
        retry(shard, before, row, later(ended_at, policy.backoff(row.attempts, shard.random)))


def _add_to_history(details: Details, lease: Lease, fail: api.Fail, ended_at: int) -> None:
    details.history.add(
        attempt=lease.row.attempts + 1,
        start_time=timestamp(lease.started_at) if lease.started_at else None,
        end_time=timestamp(ended_at),
        worker=lease.worker,
        error=abridged(fail.error),
        error_type=fail.error_type,
    )
    del details.history[1:-_LAST_ATTEMPTS]


def _run_again(shard: Shard, before: Row, again: api.RunAgain) -> None:
    # A step that repeats has yet to give its result, so its successor goes on waiting.
    if before.flags & HAS_SUCCESSOR and not before.flags & (CHILD | STEP):
        follow_with_successor(shard, before, before.completed_by, continues=True)
        return
    row = before.copy()
    start_over(shard, row, due_time(again, shard.now))
    for hooks in shard.hooks_for(before):
        hooks.replaced(shard, before, row, continues=True)
    if again.HasField("payload"):
        row.write_payload(again.payload)
    shard.transition(before, row)


def _release(shard: Shard, before: Row, delay: int) -> None:
    row = before.copy()
    row.flags &= ~BACKING_OFF
    retry(shard, before, row, later(shard.now, delay) if delay > 0 else row.due_at)


def _park(shard: Shard, before: Row, park: api.Park) -> None:
    row = before.copy()
    row.flags = row.flags & ~BACKING_OFF | STARTED
    details = row.read_details()
    if details.HasField("early_signal"):
        wake(shard, before, row, details.early_signal)
        return
    details.shown.ClearField("signal")
    row.write_details(details)
    for hooks in shard.hooks_for(row):
        hooks.interrupted(row)
    timeout = later(shard.now, micros(park.timeout)) if park.HasField("timeout") else 0
    row.lane, row.ready_at = PARKED, shard.now
    row.alarm_at = min(filter(None, (timeout, row.expire_at)), default=0)
    shard.transition(before, row)
