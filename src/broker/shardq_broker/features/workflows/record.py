"""A task's record of steps.

Its summary is in the parent's details. Each entry is a row in the parent's slot, whose `tenant` is
the record's id and whose `ready_at` is its revision, so that tasks_by_tenant lists what is new.
"""

from collections.abc import Iterable

from shardq.v1 import task_pb2 as api
from shardq_broker.core.records import content_of, new_record
from shardq_broker.core.rows import CANCELLED, DONE, HELD, KEPT, PARENT, PARKED, Row
from shardq_broker.core.runs import make_pending
from shardq_broker.core.shard import Shard
from shardq_broker.features.workflows.seen import lease_notes
from shardq_broker.features.workflows.stretches import count_open
from shardq_cluster.format.identity import identity_in, names_of, slot_of
from shardq_cluster.format.records import FLOW_STEPS
from shardq_cluster.format.times import micros, timestamp
from shardq_cluster.v1.records_pb2 import Details

# Errors are cut to 8 KiB, so a larger entry has a result.
LARGEST_FAILURE = 16 << 10
FAILED = (api.TASK_STATE_DEAD, api.TASK_STATE_CANCELLED)
_MOST_RECENT = 8
_RECENT_ENTRY_BYTES = 512


def entry_identity(slot: int, flow_id: str, name: str) -> bytes:
    return identity_in(slot, FLOW_STEPS, "", f"{flow_id} {name}")


def signal_identity(slot: int, flow_id: str, event: int) -> bytes:
    """No step's identity has this separator."""
    return identity_in(slot, FLOW_STEPS, "", f"{flow_id}#{event}")


def is_signal(row: Row) -> bool:
    return names_of(row.identity)[2][len(row.tenant)] == "#"


def read_entry(row: Row) -> api.FlowStep:
    """It must be whole. A signal is set aside in its details, so that its data is not rewritten."""
    entry = content_of(row, api.FlowStep)
    if row.details and (why := row.read_details().shown.last_error):
        entry.state, entry.error, entry.revision = api.TASK_STATE_DEAD, why, row.ready_at
    return entry


class Record:
    """A parent that is being changed. Nothing of the parent itself changes until `save`."""

    def __init__(self, shard: Shard, before: Row, row: Row | None = None) -> None:
        self.row = row or before.copy()
        self.details = self.row.read_details()
        self.flow = self.details.shown.flow
        self.flow.id = self.flow.id or str(before.id)
        self._shard = shard
        self._before = before
        self._slot = slot_of(before.identity)
        if lease := shard.leases.by_identity.get(before.identity):
            lease_notes(self.details, lease)

    def identity_of(self, name: str) -> bytes:
        return entry_identity(self._slot, self.flow.id, name)

    def as_parent(self, step: str = "", resets: int = 0) -> api.Parent:
        queue, group, key = names_of(self.row.identity)
        return api.Parent(
            queue=queue, group=group, key=key, flow_id=self.flow.id, step=step, resets=resets
        )

    def entry(self, name: str) -> api.FlowStep | None:
        """It must be loaded, with its payload if it is small enough to be open or a failure."""
        row = self._shard.work.rows[self.identity_of(name)]
        if row and row.size >= LARGEST_FAILURE and row.payload is None:
            return api.FlowStep(name=name, state=api.TASK_STATE_DONE)
        return content_of(row, api.FlowStep) if row else None

    def entry_for(self, parent: api.Parent, key: str) -> api.FlowStep | None:
        """The entry of the task that has this parent and key, unless another has taken its name."""
        entry = self.entry(parent.step) if parent.flow_id == self.flow.id else None
        return entry if entry and (entry.key, entry.resets) == (key, parent.resets) else None

    def open(self, entry: api.FlowStep, alarm_at: int = 0) -> None:
        """Add a step that has yet to end, or make it so again."""
        entry.state = api.TASK_STATE_PENDING
        for name in ("event", "error", "finish_time", "absent"):
            entry.ClearField(name)
        if alarm_at:
            entry.finish_time.CopyFrom(timestamp(alarm_at))
            self.details.open_timers += 1
        self.flow.open += 1
        self.put(self.identity_of(entry.name), entry, alarm_at)
        count_open(self.details, entry.revision, 1)

    def end(self, entry: api.FlowStep) -> None:
        """For an open step, whose entry has been given its final state."""
        self._count_as_closed(entry)
        self._put_event(self.identity_of(entry.name), entry)

    def remove(self, row: Row, entry: api.FlowStep) -> None:
        if entry.state == api.TASK_STATE_PENDING:
            self._count_as_closed(entry)
        self.flow.steps -= 1
        self.flow.size = max(self.flow.size - row.size, 0)
        self._shard.transition(row, None)
        self._forget_recent()

    def put(self, identity: bytes, entry: api.FlowStep, alarm_at: int = 0) -> None:
        shard, flow = self._shard, self.flow
        flow.revision = entry.revision = flow.revision + 1
        row, before = (
            new_record(shard, identity, entry, flow.revision),
            shard.work.rows.get(identity),
        )
        row.lane, row.tenant, row.alarm_at = PARKED, flow.id.encode(), alarm_at
        if alarm_at:
            # When it fires, a timer reports to its parent as a child does.
            parent = self.as_parent(entry.name, entry.resets)
            row.write_details(Details(shown=api.Task(parent=parent)))
        flow.size = max(flow.size + row.size - (before.size if before else 0), 0)
        shard.transition(before, row)
        if row.size > _RECENT_ENTRY_BYTES:
            self._forget_recent()
            return
        for index, earlier in enumerate(flow.recent):
            if earlier.name == entry.name and api.FLOW_STEP_KIND_SIGNAL not in (
                earlier.kind,
                entry.kind,
            ):
                del flow.recent[index]
                break
        flow.recent.append(entry)
        if len(flow.recent) > _MOST_RECENT:
            flow.recent_after = flow.recent.pop(0).revision

    def add_signal(self, name: str, data: bytes, error: str) -> None:
        entry = api.FlowStep(
            name=name,
            kind=api.FLOW_STEP_KIND_SIGNAL,
            state=api.TASK_STATE_DONE,
            result=data,
            error=error,
            create_time=timestamp(self._shard.now),
        )
        self.flow.steps += 1
        self._put_event(signal_identity(self._slot, self.flow.id, self.flow.events + 1), entry)

    def set_aside(self, signal: api.UnusableSignal) -> None:
        """The signal must be loaded, with its details."""
        before = self._shard.work.rows[signal_identity(self._slot, self.flow.id, signal.event)]
        if before and not before.details:
            row = before.copy()
            row.ready_at = self.flow.revision = self.flow.revision + 1
            row.write_details(
                Details(shown=api.Task(last_error=signal.error or "it was set aside"))
            )
            self._shard.transition(before, row)
            self._forget_recent()

    def release(self) -> None:
        """The job that held the parent has finished."""
        self.row.flags &= ~HELD
        if self.row.lane == PARKED:
            make_pending(self._shard, self.row, self.row.due_at)

    def save(self) -> None:
        """Wakes the parent if what it waits for has happened."""
        row, state = self.row, self.details.flow_state
        if row.lane == PARKED and state.HasField("wait"):
            wait = state.wait
            counts = wait.HasField("until_events")
            is_over = self.flow.events >= wait.until_events if counts else not self.flow.open
            if is_over or state.absent_event > self.flow.waited_after:
                stop_waiting(self.details)
                make_pending(self._shard, row, self._shard.now)
        row.flags |= PARENT
        row.write_details(self.details)
        self._shard.transition(self._before, row)

    def _put_event(self, identity: bytes, entry: api.FlowStep) -> None:
        self.flow.events = entry.event = self.flow.events + 1
        # A closed timer keeps its time, in case it is awaited after all.
        if (entry.kind, entry.state) != (api.FLOW_STEP_KIND_TIMER, api.TASK_STATE_CANCELLED):
            entry.finish_time.CopyFrom(timestamp(self._shard.now))
        self.put(identity, entry)

    def _count_as_closed(self, entry: api.FlowStep) -> None:
        self.flow.open -= 1
        count_open(self.details, entry.revision, -1)
        if entry.kind == api.FLOW_STEP_KIND_TIMER:
            # Timers from format 2 were not counted.
            self.details.open_timers = max(self.details.open_timers - 1, 0)

    def _forget_recent(self) -> None:
        self.flow.ClearField("recent")
        self.flow.recent_after = self.flow.revision


def stop_waiting(details: Details) -> None:
    state, flow = details.flow_state, details.shown.flow
    if state.HasField("wait"):
        if not flow.HasField("waited_after") and state.wait.until_events:
            # Format 2 did not store it. No earlier event could have ended this wait.
            flow.waited_after = state.wait.until_events - 1
        state.ClearField("wait")
        flow.waiting_for = ""


def forget_record(row: Row) -> None:
    """For a new run. The transition that drops the flag has the record erased."""
    if row.flags & PARENT:
        details = row.read_details()
        details.shown.ClearField("flow")
        if details.HasField("successor"):
            details.successor.flow_events = 0
        for name in ("flow_state", "seen", "lease_notes", "open_timers", "legacy", "held_groups"):
            details.ClearField(name)
        details.ClearField("open_by_stretch")
        row.write_details(details)
        row.flags &= ~(PARENT | KEPT | HELD)


def rerun_failures(row: Row) -> None:
    """For a revival: failures that it has not acted on, by starting a step, are forgotten."""
    if row.flags & PARENT:
        details = row.read_details()
        flow = details.shown.flow
        flow.rerun_after, flow.rerun_until = details.flow_state.events_at_last_start, flow.events
        flow.reset_last = False
        stop_waiting(details)
        row.write_details(details)


def close_timers_of_ended(row: Row, flow: api.Flow, steps: Iterable[api.FlowStep]) -> None:
    """An ended task's timers are shown as closed. A revival finds them as they were."""
    if row.lane not in (DONE, CANCELLED):
        return
    flow.open -= row.read_details().open_timers
    for step in steps:
        if step.kind == api.FLOW_STEP_KIND_TIMER and (
            step.state == api.TASK_STATE_PENDING or micros(step.finish_time) > row.ready_at
        ):
            step.state = api.TASK_STATE_CANCELLED
