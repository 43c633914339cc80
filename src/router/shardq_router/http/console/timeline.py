"""A workflow's record as stages: steps that ran at once side by side, and fan-outs as counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardq.protocol.step_names import STEP_NAME
from shardq.v1.task_pb2 import (
    FLOW_STEP_KIND_SIGNAL,
    FLOW_STEP_KIND_TIMER,
    TASK_STATE_CANCELLED,
    TASK_STATE_DEAD,
    TASK_STATE_PENDING,
    FlowStep,
    TaskState,
)

# More single steps than this in a stage are counted by their queue.
_MOST_SIDE_BY_SIDE = 8
_NEVER = 1 << 62


@dataclass
class Card:
    """A step, or many. Times are microseconds."""

    name: str
    # The step, or the first of the many.
    step: FlowStep
    start: int
    # Of many: what their names begin with, and when the last was added.
    prefix: str = ""
    last_start: int = 0
    end: int = 0
    states: Counter[TaskState.ValueType] = field(default_factory=Counter)
    error: str = ""

    @staticmethod
    def of(step: FlowStep) -> "Card":
        start = step.create_time.ToMicroseconds()
        is_running = step.state == TASK_STATE_PENDING and step.kind != FLOW_STEP_KIND_TIMER
        end = _NEVER if is_running else step.finish_time.ToMicroseconds()
        if step.kind == FLOW_STEP_KIND_TIMER and step.state == TASK_STATE_CANCELLED:
            # The record has when it would have ended, and not when it was closed.
            end = start + 1
        return Card(step.name, step, start, "", start, end, Counter([step.state]), step.error)

    @property
    def size(self) -> int:
        return self.states.total()

    @property
    def is_open(self) -> bool:
        return TASK_STATE_PENDING in self.states

    @property
    def has_failure(self) -> bool:
        return TASK_STATE_DEAD in self.states

    @property
    def is_set_aside(self) -> bool:
        return self.has_failure and self.step.kind == FLOW_STEP_KIND_SIGNAL

    def absorb(self, other: "Card") -> None:
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.last_start = max(self.last_start, other.last_start)
        self.states += other.states
        self.error = self.error or other.error


class Timeline:
    """Takes a record a page at a time, and keeps only a few bytes for each member of a fan-out."""

    def __init__(self) -> None:
        self._singles: dict[str | int, Card] = {}
        self._fan_outs: dict[str, Card] = {}
        self._members: defaultdict[str, dict[str, TaskState.ValueType]] = defaultdict(dict)

    @property
    def size(self) -> int:
        return len(self._singles) + sum(map(len, self._members.values()))

    def add(self, steps: Iterable[FlowStep]) -> None:
        """A step that ends between two pages comes twice, and the later one counts."""
        for step in steps:
            is_signal = step.kind == FLOW_STEP_KIND_SIGNAL
            parts = None if is_signal else STEP_NAME.fullmatch(step.name)
            if parts and parts[2]:
                self._add_member(f"{parts[1]}.", f"{parts[1]}:{parts[3]}", step)
            else:
                self._singles[step.event if is_signal else step.name] = Card.of(_detached(step))

    def _add_member(self, prefix: str, name: str, step: FlowStep) -> None:
        start, end = step.create_time.ToMicroseconds(), step.finish_time.ToMicroseconds()
        if not (card := self._fan_outs.get(prefix)):
            card = self._fan_outs[prefix] = Card(name, _detached(step), start, prefix)
        card.start, card.end = min(card.start, start), max(card.end, end)
        card.error = card.error or step.error
        self._members[prefix][step.name] = step.state

    def stages(self) -> list[list[Card]]:
        """A step joins a stage if it began before any of that stage had ended."""
        for prefix, card in self._fan_outs.items():
            card.states = Counter(self._members[prefix].values())
            card.end = _NEVER if card.is_open else card.end
        stages: list[list[Card]] = []
        first_end = 0
        for card in sorted([*self._singles.values(), *self._fan_outs.values()], key=_when_added):
            if card.start >= first_end:
                stages.append([])
                first_end = _NEVER
            stages[-1].append(card)
            first_end = min(first_end, card.end)
        return [_folded(stage) for stage in stages]


def abridged(stages: list[list[Card]], most: int) -> list[list[Card]]:
    """The last stages, and as many again of the earlier ones that have a failure."""
    failed = [stage for stage in stages[:-most] if any(card.has_failure for card in stage)]
    return [*failed[-most:], *stages[-most:]]


def _detached(step: FlowStep) -> FlowStep:
    """A part of a message keeps all of its page in memory."""
    return FlowStep.FromString(step.SerializeToString())


def _when_added(card: Card) -> tuple[int, int, int, str]:
    parts = STEP_NAME.fullmatch(card.name)
    return card.start, card.end > card.start, int(parts[1]) if parts else 0, card.name


def _folded(stage: list[Card]) -> list[Card]:
    """Other languages name the members of a fan-out as they like."""
    if len(stage) <= _MOST_SIDE_BY_SIDE:
        return stage
    folded: dict[tuple[str, str, int], Card] = {}
    for card in stage:
        first = folded.setdefault((card.prefix, card.step.queue, card.step.kind), card)
        if first is not card:
            first.absorb(card)
            first.name = card.step.queue or "timers"
    # A page shows only the first cards of a wide stage.
    return sorted(folded.values(), key=lambda card: not card.has_failure)
