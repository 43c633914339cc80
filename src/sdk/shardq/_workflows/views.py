"""What users read of a workflow and its steps."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from shardq._codec import decode
from shardq._messages import read, to_record
from shardq._times import from_cluster_time
from shardq.errors import Error
from shardq.v1 import task_pb2 as api

# `<position>:<what>`, or for a member of a map `<position>.<index>:<what>`.
STEP_NAME = re.compile(r"([0-9]+)(?:\.([0-9]+))?:(.*)", re.DOTALL)


@dataclass(frozen=True)
class Parent:
    """The workflow that started a task, and its name for that step."""

    queue: str
    key: str
    group: str
    step: str


@dataclass(frozen=True)
class FlowStatus:
    """`steps` counts signals too, and `open` those steps that have not ended."""

    steps: int
    open: int
    waiting_for: str


@dataclass(frozen=True)
class FlowStep:
    """An entry of a workflow's record. An open timer's `finish_time` is when it will end."""

    name: str
    kind: Literal["task", "timer", "value", "signal"]
    state: Literal["pending", "done", "dead", "cancelled"]
    queue: str
    key: str
    group: str
    raw_result: bytes
    error: str
    create_time: datetime
    finish_time: datetime | None

    @property
    def result(self) -> Any:
        return decode(self.raw_result, f"the result of {self.name!r}")


def in_order(listed: Iterable[api.FlowStep]) -> list[api.FlowStep]:
    """A listing goes by last change, and repeats a step that changed between its pages."""
    latest = {
        step.event if step.kind == api.FLOW_STEP_KIND_SIGNAL else step.name: step for step in listed
    }
    return sorted(latest.values(), key=_when_added)


def _when_added(step: api.FlowStep) -> tuple[int, ...]:
    parts = None if step.kind == api.FLOW_STEP_KIND_SIGNAL else STEP_NAME.fullmatch(step.name)
    place = (int(parts[1]), int(parts[2] or 0)) if parts else (0, step.event)
    return step.create_time.ToMicroseconds(), *place


def step_from(message: api.FlowStep) -> FlowStep:
    times = {name: read(message, name) for name in ("create_time", "finish_time")}
    ours = {name: time and from_cluster_time(time) for name, time in times.items()}
    return to_record(FlowStep, message, **ours)


class StepFailed(Error):
    """A step ended dead or cancelled, or a signal carried an error. `step` is its entry."""

    def __init__(self, step: FlowStep) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        step = self.step
        if step.kind == "signal":
            return f"signal {step.name!r} carried an error: {step.error}"
        return f"step {step.name!r} is {step.state}: {step.error}"


class WorkflowError(Error):
    """A workflow's function broke a rule, or no longer matches its record. The attempt fails."""
