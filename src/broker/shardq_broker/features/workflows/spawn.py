"""The settlement that adds steps. Its entries and the parent's details must be loaded."""

from shardq.limits import MAX_FLOW_STEPS
from shardq.v1 import task_pb2 as api
from shardq_broker.core.leases import Lease
from shardq_broker.core.rows import BACKING_OFF, LAPSED, PARKED, STARTED
from shardq_broker.core.runs import later
from shardq_broker.core.shard import Shard
from shardq_broker.features.workflows.children import start_children
from shardq_broker.features.workflows.record import Record
from shardq_cluster.format.identity import identity_of, key_in_slot, slot_of
from shardq_cluster.format.times import micros, timestamp
from shardq_cluster.link.outcomes import TOO_MANY_STEPS
from shardq_cluster.v1.records_pb2 import Child

_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
_DESCRIPTION_CHARACTERS = 200


def spawn(shard: Shard, lease: Lease, request: api.Spawn) -> int:
    """Returns the settlement's outcome."""
    record, rows = Record(shard, lease.row), shard.work.rows
    flow = record.flow
    steps = [step for step in request.steps if record.counts_as_absent(step.name)]
    added = sum(rows[record.identity_of(step.name)] is None for step in steps)
    if flow.steps + added > MAX_FLOW_STEPS:
        return TOO_MANY_STEPS
    flow.steps += added
    if steps:
        seen = request.seen_events if request.HasField("seen_events") else flow.events
        record.details.flow_state.events_at_last_start = min(seen, flow.events)
    children = [child for step in steps if (child := _add(shard, record, step))]
    if request.HasField("wait"):
        shard.end_lease(lease)
        _park(shard, record, request.wait)
    else:
        shard.renew_lease(lease, shard.now + lease.length)
    record.save()
    start_children(shard, lease.row.identity, children)
    return api.SETTLE_OUTCOME_APPLIED


def _add(shard: Shard, record: Record, step: api.NewFlowStep) -> Child | None:
    entry = api.FlowStep(
        name=step.name,
        fingerprint=step.fingerprint,
        state=api.TASK_STATE_PENDING,
        create_time=timestamp(shard.now),
    )
    child, alarm_at = None, 0
    match step.WhichOneof("kind"):
        case "task":
            child = _child_for(shard, record, step)
            entry.kind = api.FLOW_STEP_KIND_TASK
            entry.queue, entry.key, entry.group = child.task.queue, child.task.key, child.task.group
        case "timer":
            entry.kind, alarm_at = api.FLOW_STEP_KIND_TIMER, later(shard.now, micros(step.timer))
            entry.finish_time.CopyFrom(timestamp(alarm_at))
        case _:
            entry.kind, entry.state = api.FLOW_STEP_KIND_VALUE, api.TASK_STATE_DONE
            entry.result = step.value
            entry.finish_time.CopyFrom(entry.create_time)
    record.flow.open += entry.state == api.TASK_STATE_PENDING
    record.put(record.identity_of(step.name), entry, alarm_at)
    return child


def _child_for(shard: Shard, record: Record, step: api.NewFlowStep) -> Child:
    identity = record.row.identity
    child = Child(task=step.task, parent=record.as_parent(step.name))
    task, headers = child.task, record.details.shown.headers
    task.tenant = task.tenant or record.row.tenant.decode()
    if "traceparent" not in task.headers:
        task.headers.update({name: headers[name] for name in _TRACE_HEADERS if name in headers})
    if not task.key:
        # The random part makes the identity new. In its parent's slot, the step starts and ends
        # in the parent's own transactions, with nothing to forward.
        prefix = f"{child.parent.key[:64]}/{step.name[:40]}/{shard.random.randbytes(6).hex()}"
        task.key = key_in_slot(prefix, slot_of(identity))
        if not task.group:
            shard.work.rows[identity_of(task.queue, "", task.key)] = None
    return child


def _park(shard: Shard, record: Record, wait: api.Wait) -> None:
    row, details = record.row, record.details
    record.flow.waiting_for = wait.description[:_DESCRIPTION_CHARACTERS]
    details.flow_state.wait.CopyFrom(wait)
    details.flow_state.wait.SetInParent()
    details.flow_state.wait.description = ""
    # A workflow may run for years, so only failures in a row count against it.
    row.attempts, row.flags = 0, row.flags & ~(BACKING_OFF | LAPSED) | STARTED
    row.lane, row.ready_at, row.alarm_at = PARKED, shard.now, row.expire_at
