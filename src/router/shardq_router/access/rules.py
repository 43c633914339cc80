"""What each RPC asks of its caller: a scope on every queue that it can reach, by whatever route."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from shardq.v1.admin_service_pb2 import UpdateQueueRequest
from shardq.v1.chain_service_pb2 import StartChainRequest
from shardq.v1.task_pb2 import TASK_STATE_PENDING, NewTask, Settlement
from shardq.v1.task_service_pb2 import AppendOutputRequest, EditTasksRequest, PullRequest
from shardq_cluster.errors import Invalid
from shardq_cluster.security.principal import EVERY_QUEUE, Need, Scope
from shardq_router.requests.settle import read_token

PRODUCE, CONSUME, ADMINISTER, READ, OWN, LOOK_UP, COUNT = Scope

_TEMPORARY_SETTINGS = {"name", "idle_expiry", "topics", "retention", "dead_retention"}


@dataclass(frozen=True)
class Entity:
    """Something stored that belongs to queues, though a request names it without them."""

    # Its field in responses. A listing's is the plural.
    field: str
    # The RPC that reads it.
    getter: str
    queues: Callable[[Any], Iterable[str]]


QUEUE = Entity("queue", "AdminService/GetQueue", lambda queue: [queue.name])
SETTING = Entity("setting", "AdminService/GetQueue", lambda chosen: [chosen.queue.name])
SCHEDULE = Entity("schedule", "AdminService/GetSchedule", lambda schedule: [schedule.task.queue])
OPERATION = Entity(
    "operation", "AdminService/GetOperation", lambda each: [each.filter.queue or EVERY_QUEUE]
)
CHAIN = Entity("chain", "ChainService/GetChain", lambda chain: [step.queue for step in chain.steps])


@dataclass(frozen=True)
class Rule:
    # A caller that has this on no queue at all is refused, whatever it asks.
    scope: Scope
    # From the request alone. Each queue is named once, however large the batch.
    needs: Callable[[Any], list[Need]] = lambda _: []
    # The caller also needs the scope on the queues of the entity that is returned.
    entity: Entity | None = None
    # And beforehand on those of the stored one, which these arguments of its getter find.
    stored: Callable[[Any], dict[str, str]] | None = None
    # A listing shows only the entities on whose queues the caller has the scope.
    lists: Entity | None = None
    # The queue that the call sets up. If it exists and is not temporary, that needs `administer`.
    sets_up: Callable[[Any], str] | None = None
    # The id of the count that the call carries out. That needs all that starting the count did.
    confirms: Callable[[Any], str] | None = None


def each(scope: Scope, queues: Iterable[str]) -> list[Need]:
    return [(scope, queue) for queue in set(queues)]


def _producing(tasks: Iterable[NewTask]) -> list[Need]:
    return each(PRODUCE, {task.queue for task in tasks})


def _settling(settlements: Sequence[Settlement]) -> list[Need]:
    """A lease token starts with its task's identity, so its queue cannot be disguised."""
    queues = set()
    follow_ups: list[NewTask] = []
    for settlement in settlements:
        try:
            queues.add(read_token(settlement.lease_token)[2:].partition(b"\0")[0])
        except Invalid:
            # It names no task, and will be rejected.
            continue
        if settlement.complete.follow_ups:
            follow_ups += settlement.complete.follow_ups
        if settlement.spawn.steps:
            follow_ups += [step.task for step in settlement.spawn.steps if step.HasField("task")]
    names = [queue.decode(errors="replace") for queue in queues]
    return each(CONSUME, names) + _producing(follow_ups)


def _pulling(request: PullRequest) -> list[Need]:
    held = [Settlement(lease_token=token) for token in request.held_lease_tokens]
    return each(CONSUME, request.queues) + _settling([*request.settlements, *held])


def _appending(request: AppendOutputRequest) -> list[Need]:
    return _settling([Settlement(lease_token=append.lease_token) for append in request.appends])


def _editing(request: EditTasksRequest) -> list[Need]:
    edits = [getattr(edit, kind) for edit in request.edits if (kind := edit.WhichOneof("edit"))]
    return each(PRODUCE, [edit.queue for edit in edits])


def _updating(request: UpdateQueueRequest) -> list[Need]:
    """Binding a queue to topics is a way of reading what others publish, and naming one for
    notices a way of producing to it."""
    paths = set(request.update_mask.paths)
    topics = request.queue.topics if not paths or paths & {"topics", "*"} else ()
    changed = paths or {field.name for field, _ in request.queue.ListFields()}
    stays_temporary = "idle_expiry" in changed and request.queue.idle_expiry.seconds > 0
    scope = OWN if stays_temporary and changed <= _TEMPORARY_SETTINGS else ADMINISTER
    notified = filter(None, [request.queue.on_dead] if changed & {"on_dead", "*"} else [])
    return [(scope, request.queue.name), *each(CONSUME, topics), *each(PRODUCE, notified)]


def _starting(request: StartChainRequest) -> list[Need]:
    notified = [request.notify.queue] if request.HasField("notify") else []
    needs = each(PRODUCE, [*(step.queue for step in request.steps), *notified])
    return needs + _settling([Settlement(lease_token=request.parent_lease_token)])


def _filtered(scope: Scope, if_pending: Scope | None = None) -> Rule:
    """`if_pending` is enough for the pending tasks of one queue."""
    lesser = if_pending or scope

    def needs(request: Any) -> list[Need]:
        if request.filter.queue and request.filter.state == TASK_STATE_PENDING:
            return [(lesser, request.filter.queue)]
        return [(scope, request.filter.queue or EVERY_QUEUE)]

    return Rule(lesser, needs)


def _on_task(scope: Scope) -> Rule:
    return Rule(scope, lambda request: [(scope, request.queue)])


def _chain_of(request: Any) -> dict[str, str]:
    return {"id": request.id, "resource": request.resource}


_ENQUEUE = Rule(PRODUCE, lambda request: _producing(request.tasks))
_ON_QUEUE = Rule(ADMINISTER, lambda request: [(ADMINISTER, request.name)])
_ON_SCHEDULE = Rule(ADMINISTER, entity=SCHEDULE, stored=lambda request: {"name": request.name})
WHOLE_CLUSTER = Rule(ADMINISTER, lambda _: [(ADMINISTER, EVERY_QUEUE)])

RULES = {
    "TaskService/Enqueue": _ENQUEUE,
    "TaskService/EnqueueStream": _ENQUEUE,
    # The shard knows the bound queues, and checks them against `patterns_of_caller`.
    "TaskService/Publish": Rule(PRODUCE),
    "TaskService/Pull": Rule(CONSUME, _pulling),
    "TaskService/Subscribe": Rule(CONSUME, lambda request: each(CONSUME, request.queues)),
    "TaskService/Settle": Rule(CONSUME, lambda request: _settling(request.settlements)),
    "TaskService/GetTask": _on_task(LOOK_UP),
    # Both follow a wait only into queues that the caller may look up.
    "TaskService/ExplainTask": _on_task(LOOK_UP),
    "AdminService/ExplainQueue": Rule(READ, lambda request: [(READ, request.name)]),
    "TaskService/ListSteps": _on_task(LOOK_UP),
    "TaskService/Await": _on_task(LOOK_UP),
    "TaskService/ReadOutput": _on_task(LOOK_UP),
    "TaskService/AppendOutput": Rule(CONSUME, _appending),
    "TaskService/Call": Rule(PRODUCE, lambda request: _producing([request.task])),
    "TaskService/Reschedule": _on_task(PRODUCE),
    "TaskService/Cancel": _on_task(PRODUCE),
    "TaskService/ResetWorkflow": _on_task(ADMINISTER),
    "TaskService/Signal": _on_task(PRODUCE),
    "TaskService/EditTasks": Rule(PRODUCE, _editing),
    "AdminService/UpdateQueue": Rule(OWN, _updating, sets_up=lambda request: request.queue.name),
    "AdminService/GetQueue": Rule(COUNT, lambda request: [(COUNT, request.name)]),
    "AdminService/GetQueueHistory": Rule(READ, lambda request: each(READ, request.queues)),
    "AdminService/DeleteQueue": _ON_QUEUE,
    "AdminService/ListQueues": Rule(READ, lists=QUEUE),
    "AdminService/ListSettings": Rule(READ, lists=SETTING),
    "AdminService/GetCluster": Rule(READ, lambda _: [(READ, EVERY_QUEUE)]),
    "AdminService/ListWorkers": Rule(READ, lambda request: [(READ, request.queue or EVERY_QUEUE)]),
    "AdminService/AdvanceClock": WHOLE_CLUSTER,
    "AdminService/UpdateTenant": _on_task(ADMINISTER),
    "AdminService/ListTenants": _on_task(READ),
    "AdminService/ListTasks": _filtered(READ, if_pending=COUNT),
    "AdminService/SummarizeErrors": _filtered(READ),
    "AdminService/RetryTasks": _filtered(ADMINISTER),
    "AdminService/CancelTasks": _filtered(ADMINISTER, if_pending=OWN),
    "AdminService/DeleteTasks": _filtered(ADMINISTER),
    "AdminService/GetOperation": Rule(COUNT, entity=OPERATION),
    "AdminService/StopOperation": Rule(
        ADMINISTER, entity=OPERATION, stored=lambda request: {"id": request.id}
    ),
    "AdminService/ConfirmOperation": Rule(
        OWN, entity=OPERATION, confirms=lambda request: request.id
    ),
    "AdminService/ListOperations": Rule(READ, lists=OPERATION),
    "AdminService/PutSchedule": Rule(
        ADMINISTER,
        lambda request: [(ADMINISTER, request.schedule.task.queue)],
        SCHEDULE,
        stored=lambda request: {"name": request.schedule.name},
    ),
    "AdminService/GetSchedule": Rule(READ, entity=SCHEDULE),
    "AdminService/DeleteSchedule": _ON_SCHEDULE,
    "AdminService/PauseSchedule": _ON_SCHEDULE,
    "AdminService/ResumeSchedule": _ON_SCHEDULE,
    "AdminService/FireSchedule": _ON_SCHEDULE,
    "AdminService/ListSchedules": Rule(READ, lists=SCHEDULE),
    # A repeated start returns the stored chain, and sends its result to the new `notify`.
    "ChainService/StartChain": Rule(PRODUCE, _starting, CHAIN, stored=_chain_of),
    "ChainService/GetChain": Rule(LOOK_UP, entity=CHAIN),
    "ChainService/AwaitChain": Rule(LOOK_UP, entity=CHAIN, stored=_chain_of),
    "ChainService/AbortChain": Rule(PRODUCE, entity=CHAIN, stored=_chain_of),
    "ChainService/RetryChain": Rule(PRODUCE, entity=CHAIN, stored=_chain_of),
    "ChainService/DeleteChain": Rule(ADMINISTER, entity=CHAIN, stored=_chain_of),
    "ChainService/ListChains": Rule(READ, lists=CHAIN),
}
