"""Why a task is not running."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from shardq._model.messages import read, to_record
from shardq._model.task import TaskState
from shardq._model.times import from_cluster_time
from shardq.v1 import task_pb2 as api

WaitReason = Literal[
    "finished",
    "running",
    "signal",
    "steps",
    "not_due",
    "backoff",
    "queue_paused",
    "tenant_paused",
    "group",
    "breaker",
    "rate_limit",
    "max_leased",
    "no_consumer",
    "backlog",
]


@dataclass(frozen=True)
class WaitCause:
    """Why one task waits. `reason` is None if it could not be looked at, and `message` says why.

    `step` is its name in the workflow before it. `end_time` is when time alone ends the cause.
    `of_tenant` says that the pause or the limit is the tenant's.
    """

    reason: WaitReason | None
    message: str
    queue: str
    key: str
    group: str
    tenant: str
    state: TaskState | None
    step: str
    end_time: datetime | None
    of_tenant: bool
    worker: str


@dataclass(frozen=True)
class Explanation:
    """`causes` has the task itself, then the task in front or the step, and so on.

    The last is where the work is stuck. `message` says all of it, with the way out.
    """

    reason: WaitReason
    message: str
    causes: list[WaitCause]
    unreachable_shards: list[str]

    def __str__(self) -> str:
        return self.message


def explanation_from(message: api.Explanation, unreachable_shards: list[str]) -> Explanation:
    causes = [
        to_record(WaitCause, it, end_time=(end := read(it, "end_time")) and from_cluster_time(end))
        for it in message.causes
    ]
    return to_record(Explanation, message, causes=causes, unreachable_shards=unreachable_shards)
