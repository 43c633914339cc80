"""Every name that `import shardq` offers."""

from shardq._client.bulk import ErrorGroup, Operation
from shardq._client.clients import AsyncClient, Client
from shardq._client.functions.dependencies import Depends
from shardq._client.functions.function import AsyncTaskFunction, TaskFunction, TaskTemplate
from shardq._client.functions.handle import TaskHandle
from shardq._client.outbox.within import AsyncWithin, Within, Written
from shardq._client.producing import EnqueueCounts, Enqueued, TaskFailed
from shardq._client.queues import (
    Cluster,
    Erasure,
    Queue,
    QueueMinute,
    QueueSettings,
    QueueStats,
    Shard,
    WorkerStatus,
)
from shardq._client.schedules import Firing, Schedule, SkippedTicks
from shardq._client.settings.changes import SettingChange
from shardq._client.settings.methods import SettingsPlan
from shardq._client.tenants import Breaker, Tenant, TenantLimits
from shardq._consumer.stream import TaskStream
from shardq._lifespan import Lifespan
from shardq._model.chain import Chain, ChainFailed, Step, StepStatus, TaskRef
from shardq._model.explanation import Explanation, WaitCause
from shardq._model.new_task import NewTask
from shardq._model.outcomes import Done, Fail, NotNow, Outcome, Park, Retry, RunAgain
from shardq._model.output import OutputItem
from shardq._model.steps import FlowStatus, FlowStep, Parent, StepFailed, WorkflowError
from shardq._model.task import Attempt, Task
from shardq._worker.context import current_task
from shardq._worker.worker import Worker
from shardq._workflows.flow import Flow
from shardq._workflows.pending import Pending
from shardq._workflows.workflow import Workflow
from shardq.errors import (
    DeadlineExceeded,
    DecodeError,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from shardq.protocol.reasons import Reason

__all__ = [
    "AsyncClient",
    "AsyncTaskFunction",
    "AsyncWithin",
    "Attempt",
    "Breaker",
    "Chain",
    "ChainFailed",
    "Client",
    "Cluster",
    "DeadlineExceeded",
    "DecodeError",
    "Depends",
    "Done",
    "EnqueueCounts",
    "Enqueued",
    "Erasure",
    "Error",
    "ErrorGroup",
    "Explanation",
    "Fail",
    "FailedPrecondition",
    "Firing",
    "Flow",
    "FlowStatus",
    "FlowStep",
    "InvalidArgument",
    "Lifespan",
    "NewTask",
    "NotFound",
    "NotNow",
    "Operation",
    "Outcome",
    "OutputItem",
    "Parent",
    "Park",
    "Pending",
    "PermissionDenied",
    "Queue",
    "QueueMinute",
    "QueueSettings",
    "QueueStats",
    "Reason",
    "ResourceExhausted",
    "Retry",
    "RunAgain",
    "Schedule",
    "SettingChange",
    "SettingsPlan",
    "Shard",
    "SkippedTicks",
    "Step",
    "StepFailed",
    "StepStatus",
    "Task",
    "TaskFailed",
    "TaskFunction",
    "TaskHandle",
    "TaskRef",
    "TaskStream",
    "TaskTemplate",
    "Tenant",
    "TenantLimits",
    "Unauthenticated",
    "Unavailable",
    "WaitCause",
    "Within",
    "Worker",
    "WorkerStatus",
    "Workflow",
    "WorkflowError",
    "Written",
    "current_task",
]
