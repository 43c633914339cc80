"""One pass of a workflow's function over its record: how far it is, and what it has added."""

import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, NoReturn

from shardq._model.outcomes import uncaught
from shardq._model.steps import WorkflowError
from shardq._workflows.record import MAX_RECORD_BYTES, PATCH, TIMEOUT, Entry, Record, too_large
from shardq.limits import MAX_FLOW_STEPS
from shardq.v1 import task_pb2 as api

_TRUE, _FALSE = b"true", b"false"


class Unwind(BaseException):
    """Ends a pass. It is no failure, so `except Exception` does not catch it."""


class Unsent(NamedTuple):
    step: api.NewFlowStep
    # Of a step that the record lacks. 0 for one that runs again, and for a patch.
    position: int = 0


class Doubt(NamedTuple):
    """A failure from before a revival. It runs again unless the function has acted on it."""

    entry: Entry
    step: api.NewFlowStep
    forget: Callable[[Entry], None]


class Replay:
    def __init__(self, record: Record, task: api.Task, *, is_check: bool = False) -> None:
        self.record = record
        self.position = 0
        # By name.
        self.unsent: dict[str, Unsent] = {}
        # Of the unsent timers that end at an instant.
        self.deadlines: dict[str, datetime] = {}
        self.signals_taken: Counter[str] = Counter()
        self.set_aside: list[api.UnusableSignal] = []
        # The events of the failures that the function has learnt of, and its latest event of all.
        self.learnt: set[int] = set()
        self.last_event = 0
        # By event.
        self.doubts: dict[int, Doubt] = {}
        # The names of open timers whose wait has been decided without them.
        self.losers: dict[str, None] = {}
        # From here on the function starts nothing and learns nothing, whatever it catches.
        self.is_over = False
        self.in_once = False
        # Nothing will be stored, so nothing that has effects may be called.
        self.is_check = is_check
        self.fault: BaseException | None = None
        self._task = task
        self._began = time.monotonic()
        self._signals: dict[str, list[Entry]] = {}
        self._patches: dict[str, bool] = {}
        self._unmet = {name for name, entry in record.patches.items() if entry.result == _TRUE}
        # For each exception, the first step that was asked for while it was being handled.
        self._handling: dict[int, tuple[BaseException, str]] = {}
        self._added = self._added_bytes = 0
        self._may_have_turned = False

    def is_in_the_past(self) -> bool:
        """Whether an earlier pass has started something from here on."""
        return self.position < self.record.last_position or bool(self._unmet)

    def was_here(self) -> bool:
        """Whether an earlier pass has got to this point, and then started something or waited."""
        flow = self._task.flow
        # A wait for a signal leaves no step, but no new event was needed to get here.
        has_waited = flow.HasField("waited_after") and self.last_event <= flow.waited_after
        return self.is_in_the_past() or (has_waited and not self._may_have_turned)

    def now(self) -> datetime:
        """The cluster's time."""
        if self.is_check or not self._task.HasField("lease_start_time"):
            return datetime.now(UTC)
        elapsed = timedelta(seconds=time.monotonic() - self._began)
        return self._task.lease_start_time.ToDatetime(UTC) + elapsed

    def advance(self, what: str) -> Entry | None:
        """Takes the next position, and returns what the record has there."""
        self._enter()
        self.position += 1
        entry = self.record.steps.get(self.position)
        if entry and entry.what != what:
            how = f"its record has step {entry.name!r} where it asks for {what!r}"
            self.abort(self._changed(how, entry.name))
        if entry and (error := sys.exception()):
            self._handling.setdefault(id(error), (error, entry.name))
        return entry

    def add(self, step: api.NewFlowStep, *, is_new: bool = True) -> None:
        """For the present position."""
        self.unsent[step.name] = Unsent(step, self.position if is_new else 0)
        if is_new:
            self._added += 1
            self.check_room(0)

    def withdraw(self, name: str) -> None:
        """A timer that was never sent cannot be closed, so no event will come of it."""
        if self.unsent.pop(name, None):
            self._added -= 1
            self.losers.pop(name, None)

    def check_room(self, steps: int, size: int = 0) -> None:
        """A function that never waits must meet the limits too."""
        count = self.record.count + self._added + steps
        self._added_bytes += size
        if count > MAX_FLOW_STEPS:
            self.abort(
                uncaught(
                    f"the workflow would have {count:,} steps and signals, over the limit of "
                    f"{MAX_FLOW_STEPS:,} for a run; give parts of it to other workflows"
                )
            )
        if self.record.size + self._added_bytes > MAX_RECORD_BYTES:
            self.abort(too_large())

    def check_same(self, entry: Entry, fingerprint: bytes) -> None:
        """Before the function may learn anything from an entry at a task's position."""
        if entry.fingerprint and entry.fingerprint != fingerprint:
            how = "was started with other arguments, or another key, group or tenant"
            self.abort(self._changed(f"step {entry.name!r} {how}", entry.name))

    def runs_again(self, failure: Entry) -> bool:
        """It was revived, or its workflow was and had started nothing since this failure."""
        flow = self._task.flow
        return failure.is_absent or flow.rerun_after < failure.event <= flow.rerun_until

    def may_run_again(self, failure: Entry) -> bool:
        """Steps were started since, but perhaps before the function had learnt of it."""
        flow = self._task.flow
        is_older = failure.event <= min(flow.rerun_after, flow.rerun_until)
        return is_older and not (flow.reset_last or failure.is_absent)

    def learn(self, failure: Entry) -> None:
        self.learnt.add(failure.event)
        if doubt := self.doubts.pop(failure.event, None):
            self.check_same(failure, doubt.step.fingerprint)

    def settle_doubts(self) -> None:
        """At the end of the record, what the function has not learnt of, it has not acted on."""
        if self.doubts and not self.is_in_the_past():
            for entry, step, forget in self.doubts.values():
                step.again = True
                self.add(step, is_new=False)
                forget(entry)
            self.doubts.clear()

    def note_choice(self, has_step_beyond: Callable[[int], bool]) -> None:
        """A failure that a revival has taken back may have led the last wait another way."""
        flow = self._task.flow
        if flow.rerun_until >= max(flow.waited_after, 1) and not self.is_in_the_past():
            self._may_have_turned |= has_step_beyond(flow.waited_after)

    def signals(self, name: str) -> list[Entry]:
        return self._signals.get(name, self.record.signals.get(name, []))

    def put_aside(self, signal: Entry, why: str) -> None:
        if signal.name not in self._signals:
            self._signals[signal.name] = self.signals(signal.name).copy()
        signals = self._signals[signal.name]
        del signals[signals.index(signal, self.signals_taken[signal.name])]
        self.set_aside.append(api.UnusableSignal(event=signal.event, error=why))

    def patched(self, name: str) -> bool:
        self._enter()
        if name in self._patches:
            return self._patches[name]
        if entry := self.record.patches.get(name):
            self._unmet.discard(name)
            answer = entry.result == _TRUE
        else:
            answer = not self.was_here()
            marker = f"{self.position + 1}:{PATCH}{name})"
            self.add(api.NewFlowStep(name=marker, value=_TRUE if answer else _FALSE), is_new=False)
        self._patches[name] = answer
        return answer

    def retire_patch(self, name: str) -> None:
        self._enter()
        self._unmet.discard(name)
        self._patches.setdefault(name, True)
        if (entry := self.record.patches.get(name)) and entry.result == _FALSE:
            self.abort(_removed_too_early(name, "this run still needs the code from before it"))

    def abort(self, fault: BaseException) -> NoReturn:
        """Fails the attempt in a way that the function cannot take for a step's failure."""
        if not self.is_over:
            self.is_over, self.fault = True, fault
        raise Unwind

    def check_complete(self) -> None:
        """The same code always gets at least as far as it did before, and by the same steps."""
        steps, last = self.record.steps, self.record.last_position
        if self.position < last:
            missed = steps[min(each for each in steps if each > self.position)].name
            raise self._changed(f"it stops before step {missed!r} of its record", missed)
        for step, position in self.unsent.values():
            # A time-out leaves a gap if its signal was there already, and may be needed after all.
            if 0 < position < last and not step.name.startswith(f"{position}:{TIMEOUT}"):
                later = steps[min(each for each in steps if each > position)].name
                raise self._changed(f"it asks for {step.name!r} before step {later!r}", later)
        if self._unmet:
            raise _removed_too_early(min(self._unmet), "this run has taken it")
        self.settle_doubts()

    def explain(self, error: BaseException, failed_step: str = "") -> None:
        """A run that has started steps on its way out cannot simply be tried again."""
        if handled := self._handling.get(id(error)):
            error.add_note(
                f"Step {handled[1]!r} was started while this was raised, so the run cannot take "
                f"another way. Mend the cause, then: {self._reset(failed_step or handled[1])}"
            )

    def _enter(self) -> None:
        if self.is_over:
            raise Unwind
        if self.in_once:
            raise WorkflowError("the function of flow.once must not use the flow")
        self.settle_doubts()

    def _changed(self, how: str, step: str) -> WorkflowError:
        unasked = [name for name in self.record.patches if name not in self._patches]
        if passed := [it for it in unasked if _position(self.record.patches[it]) <= self.position]:
            return _removed_too_early(passed[0], how)
        return WorkflowError(
            f"the workflow no longer matches its record: {how}. Deploy the code that started this "
            "run, and make the change under `flow.patched`; if a patch was removed, that was too "
            "early. Move what differs from one wake to the next, such as uuid4() or now(), into a "
            f"step or `flow.once`. Or let the run go on with this code: {self._reset(step)}"
        )

    def _reset(self, step: str) -> str:
        task = self._task
        group = ["--group", task.group] if task.group else []
        return shlex.join(
            ["shardq", "workflow", "reset", task.queue, task.key, *group, "--to", step]
        )


def _position(entry: Entry) -> int:
    return int(entry.name.partition(":")[0])


def _removed_too_early(name: str, how: str) -> WorkflowError:
    return WorkflowError(
        f"the patch {name!r} was removed from the workflow too early: {how}. Put "
        f"flow.patched({name!r}) back, until `shardq workflow check` passes without it"
    )
