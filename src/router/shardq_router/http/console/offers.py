"""Which links and forms a token is shown.

Each address stands for the request that it would make, and the API's own rule judges that request.
This only keeps refusals off the screen: the real call is checked when it is made.
"""

from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl

from google.protobuf.message import Message

from shardq.v1 import admin_service_pb2 as admin
from shardq.v1 import chain_service_pb2 as chains
from shardq.v1 import task_service_pb2 as tasks
from shardq.v1.task_pb2 import TASK_STATE_PENDING, TASK_STATE_UNSPECIFIED, NewTask
from shardq_cluster.security.principal import ANYONE, EVERY_QUEUE, Denied, Principal, Scope
from shardq_router.access.enforcement import check_request
from shardq_router.access.rules import RULES, Rule

# Is given the address's parameter of any name, or "" for one that it lacks.
_Asked = Callable[[str], str]
_Requests = dict[str, Callable[[_Asked], Message]]


def rpc_of(request: Message) -> str:
    """The name, "Service/Rpc", of the RPC that takes this request."""
    [service] = request.DESCRIPTOR.file.services_by_name
    return f"{service}/{request.DESCRIPTOR.name.removesuffix('Request')}"


def _on_queue(kind: Callable[..., Message], asked: _Asked) -> Message:
    return kind(queue=asked("queue"))


def _filtered(kind: Callable[..., Message], asked: _Asked) -> Message:
    state = TASK_STATE_PENDING if asked("state") == "pending" else TASK_STATE_UNSPECIFIED
    return kind(filter=admin.TaskFilter(queue=asked("queue"), state=state))


def _or_choice(request: Callable[[_Asked], Message]) -> Callable[[_Asked], Message]:
    """Without a queue, the page has a token that lacks some choose among its own."""
    return lambda asked: request(asked) if asked("queue") else admin.ListQueuesRequest()


def _enqueue(asked: _Asked) -> Message:
    return tasks.EnqueueRequest(tasks=[NewTask(queue=asked("queue"))] if asked("queue") else [])


def _update_queue(asked: _Asked) -> Message:
    return admin.UpdateQueueRequest(queue=admin.Queue(name=asked("name"), paused=True))


FOR_EVERY_TOKEN = {"/", "/login", "/logout"}
PAGE_REQUESTS: _Requests = {
    "/queue": lambda asked: admin.GetQueueRequest(name=asked("name")),
    "/history": lambda asked: admin.GetQueueHistoryRequest(queues=asked("queues").split(",")),
    "/tenants": partial(_on_queue, admin.ListTenantsRequest),
    "/tenant": partial(_on_queue, admin.ListTenantsRequest),
    "/tasks": _or_choice(partial(_filtered, admin.ListTasksRequest)),
    "/task": partial(_on_queue, tasks.GetTaskRequest),
    "/task/download": partial(_on_queue, tasks.GetTaskRequest),
    "/steps": partial(_on_queue, tasks.ListStepsRequest),
    "/enqueue": _enqueue,
    "/dead": _or_choice(partial(_filtered, admin.SummarizeErrorsRequest)),
    "/operations": lambda _: admin.ListOperationsRequest(),
    "/operation": lambda _: admin.GetOperationRequest(),
    "/chains": lambda _: chains.ListChainsRequest(),
    "/chain": lambda _: chains.GetChainRequest(),
    "/schedules": lambda _: admin.ListSchedulesRequest(),
    "/workers": _or_choice(partial(_on_queue, admin.ListWorkersRequest)),
    "/worker": _or_choice(partial(_filtered, admin.ListTasksRequest)),
    "/cluster": lambda _: admin.GetClusterRequest(),
}
ACTION_REQUESTS: _Requests = {
    "/queue": _update_queue,
    "/queue/pause": _update_queue,
    "/queue/resume": _update_queue,
    "/tenant": partial(_on_queue, admin.UpdateTenantRequest),
    "/tenant/pause": partial(_on_queue, admin.UpdateTenantRequest),
    "/tenant/resume": partial(_on_queue, admin.UpdateTenantRequest),
    "/tenant/reset": partial(_on_queue, admin.UpdateTenantRequest),
    "/task/run": partial(_on_queue, tasks.RescheduleRequest),
    "/task/move": partial(_on_queue, tasks.RescheduleRequest),
    "/task/signal": partial(_on_queue, tasks.SignalRequest),
    "/task/cancel": partial(_on_queue, tasks.CancelRequest),
    "/task/reset": partial(_on_queue, tasks.ResetWorkflowRequest),
    "/enqueue": _enqueue,
    # A count is offered only to those who may go on to confirm it.
    "/operation/count": partial(_filtered, admin.RetryTasksRequest),
    # Whoever may stop an operation may start one of any kind.
    "/operation/recount": lambda _: admin.StopOperationRequest(),
    "/operation/confirm": lambda _: admin.StopOperationRequest(),
    "/operation/stop": lambda _: admin.StopOperationRequest(),
    "/chain/rerun": lambda _: chains.RetryChainRequest(),
    "/chain/abort": lambda _: chains.AbortChainRequest(),
    "/schedule/pause": lambda _: admin.PauseScheduleRequest(),
    "/schedule/resume": lambda _: admin.ResumeScheduleRequest(),
    "/schedule/fire": lambda _: admin.FireScheduleRequest(),
}


class Offers:
    def __init__(self, principal: Principal | None) -> None:
        """Without a principal nothing is known yet, and nothing is held back."""
        self._principal = principal or ANYONE
        self._has_every_right = self._principal.may(Scope.ADMINISTER)
        self.lists_queues = bool(self._principal.scopes[Scope.READ].written)

    def page(self, address: str) -> bool:
        return self._is_free(address) or bool(self._passed_rule(PAGE_REQUESTS, address))

    def action(self, address: str, about: Message | None = None) -> bool:
        """`about` is the chain, schedule or operation that it would change, if it is one."""
        if self._is_free(address):
            return True
        rule = self._passed_rule(ACTION_REQUESTS, address)
        if not (rule and rule.entity):
            return bool(rule)
        queues = rule.entity.queues(about) if about else [EVERY_QUEUE]
        return all(self._principal.may(rule.scope, queue) for queue in queues)

    def _is_free(self, address: str) -> bool:
        return self._has_every_right or address.partition("?")[0] in FOR_EVERY_TOKEN

    def _passed_rule(self, requests: _Requests, address: str) -> Rule | None:
        """The rule of the address's request, unless that refuses it."""
        path, _, query = address.partition("?")
        parameters = dict(parse_qsl(query))
        request = requests[path](lambda name: parameters.get(name, ""))
        rule = RULES[rpc_of(request)]
        try:
            check_request(self._principal, rule, request)
        except Denied:
            return None
        return rule
