"""Every RPC and route: with no token, a wrong one, wrongly scoped ones and the right ones."""

import secrets
from functools import cached_property
from unittest.mock import Mock

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_router.access.rules import RULES
from shardq_router.http.app import build_app
from shardq_router.http.console.routes import ACTIONS, PAGES
from tests.router.access.files import write
from tests.router.access.secured import METHODS, RIGHTS, is_serving
from tests.router.console.scenes import session_of
from tests.router.console.visitor import Visitor

PRODUCERS = {"producer", "worker", "admin", "root"}
CONSUMERS = {"consumer", "worker", "admin", "root"}
ADMINS = {"admin", "root"}
VIEWERS = ADMINS | {"reader", "viewer"}
READERS = PRODUCERS | CONSUMERS | VIEWERS
COUNTERS = (PRODUCERS & CONSUMERS) | VIEWERS
# The neighbour gets a page too, of its own records.
LISTERS = VIEWERS | {"neighbour"}


class Things:
    """Makes, in a new queue of ours, what a request needs to name."""

    def __init__(self, root):
        self.root = root
        self.queue = f"ours.{secrets.token_hex(6)}"
        self.filter = {"filter": {"queue": self.queue}}
        self.tasks = {"tasks": [{"queue": self.queue}]}
        self.new_schedule = {
            "schedule": {"name": self.queue, "cron": "@yearly", "task": {"queue": self.queue}}
        }
        self.new_chain = {"id": self.queue, "steps": [{"queue": self.queue}]}

    @cached_property
    def task(self):
        self.root.enqueue(self.queue, "k")
        return {"queue": self.queue, "key": "k"}

    def finished_task(self):
        self.root.cancel(**self.task)
        return self.task

    def settlement(self):
        return {"lease_token": self.root.pull_one(self.task["queue"]).lease_token, "complete": {}}

    def append(self):
        return {"lease_token": self.settlement()["lease_token"], "values": [b"1"]}

    def workflow_to_reset(self):
        steps = [{"name": "s", "value": b""}]
        self.root.settle(self.root.pull_one(self.task["queue"]), "spawn", steps=steps)
        return {**self.task, "to_step": "s"}

    def topic(self):
        self.root.configure(self.queue, topics=[self.queue])
        return self.queue

    def operation(self):
        return {"id": self.root.call("RetryTasks", dry_run=True, **self.filter).operation.id}

    def schedule(self):
        return {"name": self.root.call("PutSchedule", **self.new_schedule).schedule.name}

    def chain(self):
        return {"id": self.root.rpc("ChainService/StartChain", **self.new_chain).chain.id}

    def aborted_chain(self):
        return {"id": self.root.rpc("ChainService/AbortChain", **self.chain()).chain.id}


TABLE = {
    "TaskService/Enqueue": (PRODUCERS, lambda it: it.tasks),
    "TaskService/EnqueueStream": (PRODUCERS, lambda it: it.tasks),
    "TaskService/Publish": (PRODUCERS, lambda it: {"topic": it.topic(), "tasks": [{}]}),
    "TaskService/Pull": (CONSUMERS, lambda it: {"queues": [it.queue]}),
    "TaskService/Subscribe": (CONSUMERS, lambda it: {"queues": [it.queue]}),
    "TaskService/Settle": (CONSUMERS, lambda it: {"settlements": [it.settlement()]}),
    "TaskService/GetTask": (READERS, lambda it: it.task),
    "TaskService/ExplainTask": (READERS, lambda it: it.task),
    "AdminService/ExplainQueue": (VIEWERS, lambda it: {"name": it.task["queue"]}),
    "TaskService/ListSteps": (READERS, lambda it: it.task),
    "TaskService/ReadOutput": (READERS, lambda it: it.task),
    "TaskService/AppendOutput": (CONSUMERS, lambda it: {"appends": [it.append()]}),
    "TaskService/Await": (READERS, Things.finished_task),
    "TaskService/Call": (PRODUCERS, lambda it: {"task": it.finished_task()}),
    "TaskService/Reschedule": (PRODUCERS, lambda it: it.task),
    "TaskService/Cancel": (PRODUCERS, lambda it: it.task),
    "TaskService/Signal": (PRODUCERS, lambda it: it.task),
    "TaskService/EditTasks": (PRODUCERS, lambda it: {"edits": [{"cancel": it.task}]}),
    "TaskService/ResetWorkflow": (ADMINS, Things.workflow_to_reset),
    "AdminService/UpdateQueue": (ADMINS, lambda it: {"queue": {"name": it.queue, "paused": True}}),
    "AdminService/GetQueue": (COUNTERS, lambda it: {"name": it.task["queue"]}),
    "AdminService/GetQueueHistory": (VIEWERS, lambda it: {"queues": [it.queue]}),
    "AdminService/DeleteQueue": (ADMINS, lambda it: {"name": it.task["queue"]}),
    "AdminService/ListQueues": (LISTERS, lambda it: {}),
    "AdminService/ListSettings": (LISTERS, lambda it: {}),
    "AdminService/GetCluster": ({"root", "viewer"}, lambda it: {}),
    "AdminService/ListWorkers": (VIEWERS, lambda it: {"queue": it.queue}),
    "AdminService/AdvanceClock": ({"root"}, lambda it: {}),
    "AdminService/UpdateTenant": (ADMINS, lambda it: {"queue": it.queue, "tenant": "t"}),
    "AdminService/ListTenants": (VIEWERS, lambda it: {"queue": it.queue}),
    "AdminService/ListTasks": (VIEWERS, lambda it: it.filter),
    "AdminService/SummarizeErrors": (VIEWERS, lambda it: it.filter),
    "AdminService/RetryTasks": (ADMINS, lambda it: it.filter),
    "AdminService/CancelTasks": (ADMINS, lambda it: it.filter),
    "AdminService/DeleteTasks": (ADMINS, lambda it: it.filter),
    "AdminService/GetOperation": (COUNTERS, Things.operation),
    "AdminService/StopOperation": (ADMINS, Things.operation),
    "AdminService/ConfirmOperation": (ADMINS, Things.operation),
    "AdminService/ListOperations": (LISTERS, lambda it: {}),
    "AdminService/PutSchedule": (ADMINS, lambda it: it.new_schedule),
    "AdminService/GetSchedule": (VIEWERS, Things.schedule),
    "AdminService/DeleteSchedule": (ADMINS, Things.schedule),
    "AdminService/PauseSchedule": (ADMINS, Things.schedule),
    "AdminService/ResumeSchedule": (ADMINS, Things.schedule),
    "AdminService/FireSchedule": (ADMINS, Things.schedule),
    "AdminService/ListSchedules": (LISTERS, lambda it: {}),
    "ChainService/StartChain": (PRODUCERS, lambda it: it.new_chain),
    "ChainService/GetChain": (READERS, Things.chain),
    "ChainService/AwaitChain": (READERS, Things.aborted_chain),
    "ChainService/AbortChain": (PRODUCERS, Things.chain),
    "ChainService/RetryChain": (PRODUCERS, Things.aborted_chain),
    "ChainService/DeleteChain": (ADMINS, Things.aborted_chain),
    "ChainService/ListChains": (LISTERS, lambda it: {}),
}


def over_grpc(secured, token, rpc, fields):
    try:
        secured.caller(token).rpc(rpc, **fields)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def over_http(secured, token, rpc, fields):
    request = GetMessageClass(METHODS[rpc].input_type)(**fields)
    answer = secured.http_as(token).rpc(rpc, **MessageToDict(request))
    return {200: "OK", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}.get(answer.status, answer)


def test_every_rpc_has_a_rule_and_a_row_here():
    assert set(METHODS) == set(RULES) == set(TABLE)


@pytest.mark.parametrize(
    ("rpc", "send"),
    [(rpc, over_grpc) for rpc in TABLE]
    + [(rpc, over_http) for rpc in TABLE if not METHODS[rpc].server_streaming]
    + [("TaskService/Pull", over_http)],
)
def test_only_the_right_tokens_may_call(secured, rpc, send):
    allowed, make_request = TABLE[rpc]
    fields = make_request(Things(secured.api))
    for token in (None, "wrong"):
        assert send(secured, token, rpc, fields) == "UNAUTHENTICATED", token
    for token in RIGHTS.keys() - allowed:
        assert send(secured, token, rpc, fields) == "PERMISSION_DENIED", token
    for token in allowed:
        assert send(secured, token, rpc, make_request(Things(secured.api))) == "OK", token


ROUTES = {
    ("POST", "/v1/queues/{queue}/call"): PRODUCERS,
    ("GET", "/v1/queues/{queue}/call?key=k"): READERS,
    ("GET", "/v1/queues/{queue}/output?key=k"): READERS,
    ("POST", "/v1/queues/{queue}/tasks"): PRODUCERS,
    ("GET", "/v1/queues/{queue}/stats"): {*READERS, "scraper"},
    ("GET", "/metrics"): {"scraper", "root"},
}
CONSOLE = [("GET", path) for path in PAGES] + [("POST", path) for path in ACTIONS]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_only_the_right_tokens_may_use_a_route(secured, ours, method, path):
    secured.api.enqueue(ours, "k")
    secured.api.settle(secured.api.pull_one(ours))

    def status(token):
        send = getattr(secured.http_as(token), method.lower())
        return send(path.format(queue=ours), idempotency_key="k").status

    expected = {name: 200 if name in ROUTES[method, path] else 403 for name in RIGHTS}
    expected |= {None: 401, "wrong": 401}
    assert {token: status(token) for token in expected} == expected


def test_every_route_is_tested_here(tmp_path):
    app = build_app(Mock(), Mock(), ConfigWatcher(write(tmp_path)), bool, Mock())
    paths = {route.path for route in app.routes if not route.path.startswith("/static/")}
    tested = {path.partition("?")[0] for _, path in [*ROUTES, *CONSOLE]}
    assert paths == tested | {"/healthz", "/openapi.json", "/v1/{service}/{rpc}"}


@pytest.mark.parametrize(("method", "path"), [it for it in CONSOLE if it[1][:4] != "/log"])
def test_the_console_sends_strangers_to_its_login(secured, method, path):
    send = getattr(secured.http_as(None), method.lower())
    for cookie in ("", "shardq_session=wrong", f"shardq_session={secured.tokens['root']}"):
        answer = send(path, cookie=cookie)
        assert (answer.status, answer.headers["location"][:6]) == (303, "/login")


def test_the_console_keeps_to_a_tokens_scopes(secured, ours):
    secured.api.enqueue(ours)
    http = secured.http_as(None)
    for token in RIGHTS:
        visitor = Visitor(f"https://{http.address}", http.tls)
        visitor.log_in(secured.tokens[token])
        cookie = session_of(visitor)
        status = http.get(f"/queue?name={ours}", cookie=cookie).status
        assert status == (200 if token in COUNTERS else 403)
        assert http.post("/v1/AdminService/ListQueues", cookie=cookie).status == 401


def test_probes_need_no_token(secured):
    assert secured.http_as(None).get("/healthz").status == 200
    assert is_serving(secured.caller(None).channel)


@pytest.mark.parametrize(
    ("host", "status"),
    [("queues.example:443", 200), ("a.mesh.example", 200), ("amesh.example", 403)],
)
def test_the_file_names_the_hosts(secured, host, status):
    assert secured.http_as("scraper").get("/metrics", host=host).status == status
