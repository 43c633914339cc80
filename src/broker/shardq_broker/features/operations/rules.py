"""Which tasks a bulk operation reaches, and when it is over."""

from collections.abc import Mapping
from copy import deepcopy

from shardq.v1 import admin_service_pb2 as api
from shardq_broker.core.filters import matches
from shardq_broker.core.places import lane_at
from shardq_broker.core.reach import FINISHED_STATES, Standing, is_wholesale, standing
from shardq_broker.core.records import content_of, new_record, with_content
from shardq_broker.core.rows import CANCELLED, DONE, ID_BYTES, Row
from shardq_broker.core.runs import finish
from shardq_broker.core.shard import Shard
from shardq_cluster.errors import WrongState
from shardq_cluster.format.times import micros, timestamp
from shardq_cluster.link.outcomes import APPLIED, UNCHANGED
from shardq_cluster.v1.link_pb2 import ListTasks, Page
from shardq_cluster.v1.records_pb2 import OperationRecord

# For each shard. A turn with this many changes is too short for live traffic to feel.
_BATCH = 250
_COUNTING_BATCH = 2000

# A subject and its standing; and such matches after their places.
Match = tuple[bytes, int]
Matches = list[tuple[bytes, Match]]


def create(shard: Shard, identity: bytes, operation: api.Operation) -> Row:
    operation.state = api.OPERATION_STATE_RUNNING
    operation.create_time.CopyFrom(timestamp(shard.now))
    row = new_record(shard, identity, OperationRecord(operation=operation), shard.now)
    shard.transition(shard.work.rows[identity], row)
    return row


def stop(shard: Shard, row: Row) -> OperationRecord:
    record = content_of(row, OperationRecord)
    if record.operation.state == api.OPERATION_STATE_RUNNING:
        if record.operation.kind == api.OPERATION_KIND_DELETE_QUEUE:
            raise WrongState("the deletion of a queue cannot be stopped")
        if row.identity in shard.leases.by_identity:
            # A batch is under way. The job ends the operation once it has counted that batch.
            record.operation.state = api.OPERATION_STATE_STOPPED
            shard.transition(row, with_content(row, record))
        else:
            end(shard, row, record, api.OPERATION_STATE_STOPPED)
    return record


def end(
    shard: Shard, row: Row, record: OperationRecord, state: api.OperationState.ValueType
) -> None:
    record.operation.state, record.operation.waiting_for, record.after = state, "", b""
    record.operation.finish_time.CopyFrom(timestamp(shard.now))
    finish(shard, row, with_content(row, record), DONE)


def action_of(operation: api.Operation) -> api.Operation:
    """As the shards apply it. A confirmation reaches as far as its count, whenever it comes."""
    until = operation.count_time if operation.HasField("count_time") else operation.create_time
    return api.Operation(
        id=operation.id,
        kind=operation.kind,
        dry_run=operation.dry_run,
        filter=_finished_by(operation.filter, micros(until)),
        create_time=until,
    )


def search_for(record: OperationRecord, most: int) -> ListTasks:
    operation, action = record.operation, action_of(record.operation)
    return ListTasks(
        filter=_finished_by(operation.filter, micros(operation.create_time)),
        after=record.after,
        limit=max(most, _BATCH),
        subjects_until=micros(action.create_time),
        # The first pass stops workflows, which then stop their own steps.
        without_open_steps=_goes_round(operation) and not record.passes,
        operation=action,
        by_identity=record.by_identity,
        forwarding_until=record.pass_began_at,
    )


def _finished_by(wanted: api.TaskFilter, instant: int) -> api.TaskFilter:
    wanted = deepcopy(wanted)
    ends_sooner = wanted.HasField("end_time") and micros(wanted.end_time) <= instant
    if wanted.state in FINISHED_STATES and not ends_sooner:
        wanted.end_time.CopyFrom(timestamp(instant + 1))
    return wanted


def begin_pass(record: OperationRecord, *, is_upgraded: bool) -> None:
    """A live task changes its place in its lanes, so a pass along them could miss it or see it
    twice. Finished tasks stay put, as do those of a queue that is being deleted. A retry must keep
    the order of the lanes."""
    operation = record.operation
    stops = operation.kind in (api.OPERATION_KIND_CANCEL, api.OPERATION_KIND_DELETE)
    is_live = operation.filter.state not in FINISHED_STATES
    record.by_identity = is_upgraded and is_live and (stops or operation.dry_run)
    operation.left.clear()


def matches_in(page: Page) -> list[Match]:
    """A broker below level 3 gives no standings, and only subjects that are old enough."""
    return list(zip(page.items, page.standings.ljust(len(page.items), b"\0"), strict=True))


def without_uncancellable(found: Matches, record: OperationRecord) -> Matches:
    """A broker below level 3 also gives a cancel the tasks that are done or cancelled."""
    if record.by_identity or record.operation.kind != api.OPERATION_KIND_CANCEL:
        return found
    return [
        (place, (subject, standing))
        for place, (subject, standing) in found
        if standing != Standing.REACHED or lane_at(place) not in (DONE, CANCELLED)
    ]


def cut(found: Matches, reached: bytes, most: int) -> tuple[Matches, bytes]:
    """After so many tasks that the operation reaches."""
    due = [at for at, (_, (_, standing)) in enumerate(found) if standing == Standing.REACHED]
    if len(due) <= most:
        return found, reached
    return found[: due[most - 1] + 1], found[due[most - 1]][0]


def count_batch(record: OperationRecord, standings: bytes, outcomes: bytes) -> None:
    """`standings` are those of all that was found, and `outcomes` of all that was reached."""
    operation = record.operation
    if operation.dry_run:
        # It was there to be cancelled when the count began.
        operation.matched += standings.count(Standing.REACHED) + standings.count(Standing.FINISHED)
        return
    if not _goes_round(operation):
        operation.changed += outcomes.count(APPLIED)
        operation.matched += len(outcomes)
    causes = [Standing(each).name.lower() for each in standings if each != Standing.REACHED]
    for cause in causes + ["step" for each in outcomes if each not in (APPLIED, UNCHANGED)]:
        operation.left[cause] += 1


def count_stopped(
    record: OperationRecord, totals: Mapping[str, int], outcomes: bytes = b""
) -> None:
    """What a shard has cancelled or erased. One below level 3 gives only its outcomes."""
    if not _goes_round(record.operation):
        return
    more = 0 if totals else outcomes.count(APPLIED)
    for term, total in totals.items():
        if total > (known := record.followed.get(term, 0)):
            more, record.followed[term] = more + total - known, total
    record.operation.matched += more
    record.operation.changed += more


def batch_size(operation: api.Operation, cycle_seconds: float) -> int:
    if operation.dry_run:
        return _COUNTING_BATCH
    if not operation.rate:
        return _BATCH
    # Slow batches must be larger to keep the rate, but none exceeds a second's worth.
    seconds = min(max(cycle_seconds, 0.1), 1)
    return min(max(int(operation.rate * seconds), 1), _BATCH)


def found_again(shard: Shard, subject: bytes, operation: api.Operation) -> Row | None:
    """The task may have changed since it was found, so it must match again."""
    if not (row := shard.work.rows[subject[:-ID_BYTES]]):
        return None
    if operation.HasField("create_time"):
        is_reached = standing(shard, row, operation.filter, operation) == Standing.REACHED
    else:
        # A broker below level 3 gives no time, and means the very run that it has found.
        is_same_run = row.id == int.from_bytes(subject[-ID_BYTES:])
        is_reached = is_same_run and matches(shard, row, operation.filter)
    return row if is_reached else None


def erases_chains(operation: api.Operation) -> bool:
    return operation.kind == api.OPERATION_KIND_DELETE and is_wholesale(operation)


def erases_tenant(operation: api.Operation) -> bool:
    return erases_chains(operation) and bool(operation.filter.tenant)


def _goes_round(operation: api.Operation) -> bool:
    return not (operation.dry_run or operation.kind == api.OPERATION_KIND_RETRY)


def waits_for_parcels(record: OperationRecord) -> bool:
    """Follow-ups from before it began become tasks that it must erase too, and the workflows that
    it has stopped must have stopped their steps."""
    kind = record.operation.kind
    is_cancel = kind == api.OPERATION_KIND_CANCEL
    is_erasure = kind == api.OPERATION_KIND_DELETE
    return not record.operation.dry_run and (is_erasure or (is_cancel and record.passes > 0))


def needs_another_pass(record: OperationRecord, now: int) -> bool:
    """The first pass leaves out open steps, and tasks that it has yet to reach may set off others.

    So there are at least two passes. The last changes nothing, and finds no task newly finished:
    what such a task has set off may still be on its way.
    """
    operation = record.operation
    if not _goes_round(operation):
        return False
    if erases_chains(operation) and not (record.passes or record.at_chains):
        record.at_chains = True
        return True
    finished = operation.left.get(Standing.FINISHED.name.lower(), 0)
    has_escapes = is_wholesale(operation) and finished > record.finished_before_pass
    if record.passes and operation.changed == record.changed_before_pass and not has_escapes:
        return False
    record.finished_before_pass = finished
    record.changed_before_pass, record.pass_began_at = operation.changed, now
    record.passes, record.at_chains = record.passes + 1, False
    return True
