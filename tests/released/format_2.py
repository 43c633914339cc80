"""What the second format added: tenants, attempts, paused schedules and workflows in flight."""

from contextlib import contextmanager

import shardq
from shardq.v1.task_service_pb2 import ListStepsRequest
from tests.released.common import DECADES, as_json, settings_of, tasks_in
from tests.support.stubs import seconds
from tests.support.waiting import eventually
from tests.support.workers import running

NAME = "format_2"
QUEUES = ["tenants", "attempts", "flow", "flow.double", "flow.outside"]


@contextmanager
def _working(client):
    """The code of a workflow whose record is stored, so it may not change either."""
    worker = shardq.Worker(client)

    @worker.task("flow.double")
    def double(number: int) -> int:
        return 2 * number

    @worker.workflow("flow")
    async def flow(flow: shardq.Flow, number: int) -> list:
        noted = await flow.once(lambda: "noted")
        doubled = await flow.map(double, range(number))
        first = await flow.signal("approval")
        outside = await flow.any(flow.run("flow.outside", "é", key="keyed"), flow.sleep(DECADES))
        return [noted, doubled, first, outside, await flow.signal("approval")]

    with running(worker):
        yield flow


def fill(cluster):
    api = cluster.api
    for queue in QUEUES:
        api.configure(queue, retention=DECADES)
    api.configure("tenants", per_tenant={"max_leased": 5}, idle_expiry=DECADES)
    api.call("UpdateTenant", queue="tenants", tenant="held", limits={"paused": True, "weight": 3})
    for tenant in ("", "held", "é😀"):
        api.fill("tenants", 3, prefix=f"of {tenant} ", tenant=tenant, headers={"a": "b"})
    api.enqueue("attempts", "failed")
    api.settle(api.pull_one("attempts", worker="w1"), "fail", error="busy", retry_delay=DECADES)
    task = {"queue": "tenants", "tenant": "held"}
    api.call("PutSchedule", schedule={"name": "paused", "every": seconds(3600), "task": task})
    api.call("PauseSchedule", name="paused")
    with shardq.Client(cluster.target) as client, _working(client) as flow:
        flow.options(key="run", tenant="acme").enqueue(3)
        for data in ("first", "second"):
            client.signal("flow", "run", data, name="approval")
        eventually(lambda: api.list_tasks(queue="flow.outside"))
        eventually(lambda: client.get("flow", "run").state == "parked")


def shown(api):
    tenants = api.call("ListTenants", queue="tenants").tenants
    for tenant in tenants:
        tenant.ClearField("oldest_due_age")
        tenant.ClearField("blocked_by")
    return as_json(
        tasks=tasks_in(api, QUEUES),
        queues=settings_of(api, QUEUES),
        tenants=sorted(tenants, key=lambda tenant: tenant.name),
        attempts=api.get("attempts", "failed").history,
        steps=api.tasks.ListSteps(ListStepsRequest(queue="flow", key="run")).steps,
    )


def carry_on(cluster, notes):
    api = cluster.api
    assert {task.tenant for task in api.pull_exactly("tenants", 6)} == {"", "é😀"}
    assert not api.pull("tenants")
    with shardq.Client(cluster.target) as client, _working(client):
        assert api.settle(api.pull_one("flow.outside"), result=b"42") == "APPLIED"
        result = client.wait("flow", "run", timeout=60).result
    assert result == ["noted", [0, 2, 4], "first", 42, "second"]
    assert api.stats("flow.double").done == 3
