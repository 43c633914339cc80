"""Chains: the steps to run, and a chain as it is read back."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from shardq._codec import decode, encode
from shardq._model.messages import build
from shardq._model.outcomes import Fail
from shardq._model.task import Results, TaskState
from shardq._model.times import Span
from shardq.errors import Error
from shardq.v1.chain_service_pb2 import NewStep

ChainState: TypeAlias = Literal["waiting", "running", "done", "failed", "aborted"]


class Step:
    """One step to run: a task in `queue`. Its `name` is the queue's unless given."""

    def __init__(
        self,
        queue: str,
        payload: object = None,
        *,
        name: str | None = None,
        delay: Span | None = None,
        max_attempts: int | None = None,
    ) -> None:
        self.message = build(
            NewStep,
            queue=queue,
            payload=encode(payload, "the payload"),
            name=name,
            delay=delay,
            max_attempts=max_attempts,
        )


@dataclass(frozen=True)
class TaskRef:
    queue: str
    key: str
    group: str = ""


@dataclass(frozen=True)
class StepStatus:
    """`state` and `task` are None until the chain reaches the step."""

    name: str
    queue: str
    state: TaskState | None
    attempt: int
    last_error: str
    raw_payload: bytes
    raw_result: bytes
    start_time: datetime | None
    finish_time: datetime | None
    task: TaskRef | None

    @property
    def payload(self) -> Any:
        return decode(self.raw_payload, "the payload")

    @property
    def result(self) -> Any:
        return decode(self.raw_result, "the result")


@dataclass(frozen=True)
class Chain:
    id: str
    resource: str
    state: ChainState
    error: str
    steps: list[StepStatus]
    headers: dict[str, str]
    create_time: datetime
    finish_time: datetime | None
    tenant: str = ""
    revision: int = 0

    @property
    def results(self) -> Results:
        """Of the steps that are done. Listings leave them empty."""
        return Results({step.name: step.raw_result for step in self.steps if step.state == "done"})


class ChainFailed(Fail, Error):
    """A child chain failed or was aborted. Unless the handler catches this, its task is dead."""

    _is_chosen = False

    def __init__(self, chain: Chain) -> None:
        super().__init__(chain)
        self.chain = chain

    def __str__(self) -> str:
        return f"chain {self.chain.id!r} ended as {self.chain.state}: {self.chain.error}"
