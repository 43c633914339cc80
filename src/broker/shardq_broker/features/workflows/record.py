"""A task's record of steps.

Its summary is in the parent's details. Each entry is a row in the parent's slot, whose `tenant` is
the record's id and whose `ready_at` is its revision, so that tasks_by_tenant lists what is new.
"""

from shardq.v1 import task_pb2 as api
from shardq_broker.core.records import content_of, new_record
from shardq_broker.core.rows import PARENT, PARKED, Row
from shardq_broker.core.runs import make_pending
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import identity_in, names_of, slot_of
from shardq_cluster.format.records import FLOW_STEPS
from shardq_cluster.format.times import timestamp
from shardq_cluster.v1.records_pb2 import Details

# Errors are cut to 8 KiB, so a larger entry has a result.
LARGEST_FAILURE = 16 << 10
_MOST_RECENT = 8
_RECENT_ENTRY_BYTES = 512
_FAILED = (api.TASK_STATE_DEAD, api.TASK_STATE_CANCELLED)


def entry_identity(slot: int, flow_id: str, name: str) -> bytes:
    return identity_in(slot, FLOW_STEPS, "", f"{flow_id} {name}")


class Record:
    """A parent that is being changed. Nothing of the parent itself changes until `save`."""

    def __init__(self, shard: Shard, before: Row) -> None:
        self.row = before.copy()
        self.details = before.read_details()
        self.flow = self.details.shown.flow
        self.flow.id = self.flow.id or str(before.id)
        self._shard = shard
        self._before = before

    def identity_of(self, name: str) -> bytes:
        return entry_identity(slot_of(self.row.identity), self.flow.id, name)

    def as_parent(self, step: str = "") -> api.Parent:
        queue, group, key = names_of(self.row.identity)
        return api.Parent(queue=queue, group=group, key=key, flow_id=self.flow.id, step=step)

    def counts_as_absent(self, name: str) -> bool:
        """The entry must be loaded, after a revival with its payload."""
        row = self._shard.work.rows[self.identity_of(name)]
        if row is None or not self.flow.rerun_until or row.size >= LARGEST_FAILURE:
            return row is None
        entry = content_of(row, api.FlowStep)
        return (
            entry.state in _FAILED and self.flow.rerun_after < entry.event <= self.flow.rerun_until
        )

    def put(self, identity: bytes, entry: api.FlowStep, alarm_at: int = 0) -> None:
        shard, flow = self._shard, self.flow
        flow.revision = entry.revision = flow.revision + 1
        row = new_record(shard, identity, entry, flow.revision)
        row.lane, row.tenant, row.alarm_at = PARKED, flow.id.encode(), alarm_at
        if alarm_at:
            # When it fires, a timer reports to its parent as a child does.
            row.write_details(Details(shown=api.Task(parent=self.as_parent(entry.name))))
        shard.transition(shard.work.rows.get(identity), row)
        if row.size > _RECENT_ENTRY_BYTES:
            flow.ClearField("recent")
            flow.recent_after = flow.revision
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

    def put_event(self, identity: bytes, entry: api.FlowStep) -> None:
        self.flow.events = entry.event = self.flow.events + 1
        entry.finish_time.CopyFrom(timestamp(self._shard.now))
        self.put(identity, entry)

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
        # No step's identity has this separator, and no other signal has this event.
        key = f"{self.flow.id}#{self.flow.events + 1}"
        self.put_event(identity_in(slot_of(self.row.identity), FLOW_STEPS, "", key), entry)

    def save(self) -> None:
        """Wakes the parent if what it waits for has happened."""
        row, state = self.row, self.details.flow_state
        if row.lane == PARKED and state.HasField("wait"):
            wait = state.wait
            counts = wait.HasField("until_events")
            if self.flow.events >= wait.until_events if counts else not self.flow.open:
                stop_waiting(self.details)
                make_pending(self._shard, row, self._shard.now)
        row.flags |= PARENT
        row.write_details(self.details)
        self._shard.transition(self._before, row)


def stop_waiting(details: Details) -> None:
    if details.flow_state.HasField("wait"):
        details.flow_state.ClearField("wait")
        details.shown.flow.waiting_for = ""


def forget_record(row: Row) -> None:
    """For a new run. The transition that drops the flag has the record erased."""
    if row.flags & PARENT:
        details = row.read_details()
        details.shown.ClearField("flow")
        details.ClearField("flow_state")
        row.write_details(details)
        row.flags &= ~PARENT


def rerun_failures(row: Row) -> None:
    """For a revival: failures that it has not acted on, by starting a step, are forgotten."""
    if row.flags & PARENT:
        details = row.read_details()
        flow = details.shown.flow
        flow.rerun_after, flow.rerun_until = details.flow_state.events_at_last_start, flow.events
        stop_waiting(details)
        row.write_details(details)
