"""One pass of a workflow's function over its record: how far it is, and what it has added."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from shardq._workflows.record import Entry, Record
from shardq._workflows.views import WorkflowError
from shardq.v1 import task_pb2 as api


class Unwind(BaseException):
    """Ends a pass. It is no failure, so `except Exception` does not catch it."""


class Unsent(NamedTuple):
    """What the function has asked for at one position. A map's steps are encoded when read."""

    what: str
    steps: Iterable[api.NewFlowStep]
    # Without those that run again after a revival.
    new_entries: int
    is_task: bool


class Replay:
    __slots__ = (
        "_rerun",
        "fault",
        "in_once",
        "is_over",
        "position",
        "record",
        "signals_taken",
        "unsent",
    )

    def __init__(self, record: Record, flow: api.Flow) -> None:
        self.record = record
        self.position = 0
        self.unsent: dict[int, Unsent] = {}
        self.signals_taken: Counter[str] = Counter()
        # From here on the function starts nothing and learns nothing, whatever it catches.
        self.is_over = False
        self.in_once = False
        self.fault: BaseException | None = None
        self._rerun = range(flow.rerun_after + 1, flow.rerun_until + 1)

    def advance(self, what: str) -> Entry | None:
        """Takes the next position, and returns what the record has there."""
        if self.is_over:
            raise Unwind
        if self.in_once:
            raise WorkflowError("the function of flow.once must not use the flow")
        self.position += 1
        entry = self.record.steps.get(self.position)
        if entry and entry.what != what:
            self.abort(_changed(f"its record has step {entry.name!r} where it asks for {what!r}"))
        return entry

    def check_same(self, entry: Entry, fingerprint: bytes) -> None:
        """Before the function may learn anything from an entry at a task's position."""
        if entry.fingerprint and entry.fingerprint != fingerprint:
            how = "was started with other arguments, or another key, group or tenant"
            self.abort(_changed(f"step {entry.name!r} {how}"))

    def is_absent(self, entry: Entry | None) -> bool:
        """After a revival, so is a failure that the function had not acted on."""
        return entry is None or (entry.failure is not None and entry.event in self._rerun)

    def abort(self, fault: BaseException) -> NoReturn:
        """Fails the attempt in a way that the function cannot take for a step's failure."""
        if not self.is_over:
            self.is_over, self.fault = True, fault
        raise Unwind

    def check_complete(self) -> None:
        """The same code always gets at least as far as it did before, and by the same steps."""
        steps, last = self.record.steps, self.record.last_position
        if self.position < last:
            missed = steps[min(each for each in steps if each > self.position)]
            raise _changed(f"it stops before step {missed.name!r} of its record")
        for position, unsent in self.unsent.items():
            if position < last and unsent.new_entries:
                raise _changed(f"it asks for {unsent.what!r} before step {steps[last].name!r}")


def _changed(how: str) -> WorkflowError:
    return WorkflowError(
        f"the workflow no longer matches its record: {how}. Deploy the code that started this "
        "run, or move what differs from one wake to the next, such as uuid4() or now(), into a "
        "step or `flow.once`"
    )
