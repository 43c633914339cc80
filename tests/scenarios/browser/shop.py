"""A cluster with something on every page."""

import json

from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import AppendOutputRequest
from tests.router.console.scenes import kill, kill_each, spawn, task_step
from tests.support.stubs import seconds, settlement

STEPS = {
    "charge": ({"customer": 5120, "cents": 4900}, {"receipt": "r-20931"}),
    "allocate address": ({"region": "eu-1"}, {"address": "192.0.2.44"}),
    "create disk": ({"gigabytes": 80, "image": "debian-12"}, {"disk": "d-7f3a"}),
    "boot": ({"cores": 4, "memory_gb": 16}, None),
    "welcome": ({"template": "server-ready"}, None),
}
TRACEBACK = """Traceback (most recent call last):
  File "billing/charges.py", line 41, in charge
    receipt = await gateway.capture(invoice.card, invoice.cents)
GatewayTimeout: the card processor did not answer within 10 s"""


LONG = "customers.eu-west-1." + "0123456789abcdef" * 6
LONG_TEXT = f"{LONG}/{'W' * 200}"


def open_shop(api):
    _charges(api)
    kill(api, "webhooks", 37, "ConnectionRefusedError: partner endpoint refused the connection")
    api.fill("emails.reminders", 1840, delay=seconds(86_400))
    api.fill("search.reindex", 620)
    api.configure("search.reindex", paused=True)
    api.configure("billing.charges", on_dead="alerts")
    api.fill("thumbnails", 45)
    api.pull_exactly("thumbnails", 12, lease=seconds(3600))
    _order(api, "order-4117", "server-81", done=3, error="NoCapacity: no host in eu-1 has 4 cores")
    _order(api, "order-4118", "server-82", done=1)
    _order(api, "order-4119", "server-81", done=0)
    for name, ticks in {
        "monthly-invoices": {"cron": "0 6 1 * *", "time_zone": "Europe/Berlin"},
        "hourly-sweep": {"every": seconds(3600)},
    }.items():
        api.call("PutSchedule", schedule={"name": name, "task": {"queue": "reports"}, **ticks})
    api.call(
        "PutSchedule", schedule={"name": "poll", "every": seconds(1), "task": {"queue": "polls"}}
    )
    api.call("CancelTasks", filter={"queue": "thumbnails", "key_prefix": "k4"})
    kill_each(api, "orders.sync", [f"order {n} not found" for n in range(28)])
    _tenants(api)
    _export(api)
    _workflow(api)


def add_long_names(api):
    names = {"group": LONG_TEXT, "tenant": LONG, "headers": {LONG: LONG_TEXT}}
    api.enqueue(LONG, LONG_TEXT, payload=LONG_TEXT.encode() * 3, **names)
    spawn(api, LONG, [task_step(f"{n}:{LONG}", LONG) for n in range(3)], LONG_TEXT)
    api.settle(api.pull_one(LONG, worker=LONG), "fail", error=LONG_TEXT, permanent=True)
    api.chain("Start", LONG_TEXT, resource=LONG, steps=[{"name": LONG, "queue": f"{LONG}.c"}])
    api.settle(api.pull_one(f"{LONG}.c"), "fail", error=LONG_TEXT, permanent=True)
    api.call("PutSchedule", schedule={"name": LONG, "every": seconds(1), "task": {"queue": LONG}})


def _tenants(api):
    for tenant, count in {"acme": 900, "globex": 40, "initech": 12, "umbrella": 3}.items():
        api.fill("hooks", count, tenant, tenant=tenant)
    api.call("UpdateTenant", queue="hooks", tenant="acme", limits={"max_leased": 2})
    api.call("UpdateTenant", queue="hooks", tenant="initech", limits={"paused": True})
    api.pull_exactly("hooks", 12, lease=seconds(3600))


def _export(api):
    api.enqueue("exports", "export-77", payload=b'{"account": 5120, "format": "csv"}')
    for worker, error in ("host-1:412", TRACEBACK), ("host-2:388", "disk full"):
        failing = api.pull_one("exports", worker=worker)
        api.settle(failing, "fail", error=error, retry_delay=seconds(0))
    running = api.pull_one("exports", worker="host-1:412", lease=seconds(3600))
    api.settle(running, "extend", progress=b'{"done": 620, "total": 1000}')
    emit(api, running, [{"file": f"part-{number}.csv", "rows": 20} for number in range(31)])


def emit(api, task, values, offset=0):
    encoded = [json.dumps(value).encode() for value in values]
    append = {"lease_token": task.lease_token, "offset": offset, "values": encoded}
    [result] = api.tasks.AppendOutput(AppendOutputRequest(appends=[append]), timeout=60).results
    assert not result.error


def _workflow(api):
    api.enqueue("order", "order-81", payload=b'{"number": 81}')
    for names in ["1:charge"], ["2:reserve", "3:book"]:
        spawn(api, "order", [task_step(name, "order.steps") for name in names])
        for _ in names:
            api.settle(api.pull_one("order.steps"))
    members = [task_step(f"4.{n}:label[500]", "order.steps") for n in range(500)]
    timer = {"name": "5:timeout(approval)", "timer": seconds(172_800)}
    spawn(api, "order", [*members, timer], "4:label[500] and signal 'approval'")
    api.signal("order", "order-81", name="address", data=b'{"street": "Canal Street 4"}')
    delivered = api.pull_exactly("order.steps", 340)
    api.complete_all(delivered[2:])
    api.settle_all(
        [settlement(task, "fail", error=TRACEBACK, permanent=True) for task in delivered[:2]]
    )


def _charges(api):
    api.enqueue_all(
        [
            NewTask(
                queue="billing.charges",
                key=f"invoice-{number}",
                payload=json.dumps({"invoice": number, "cents": 4900}, indent=2).encode(),
                headers={"tenant": "eu", "content-type": "application/json"},
            )
            for number in range(7001, 7015)
        ]
    )
    api.settle_all(
        [
            settlement(task, "fail", error=TRACEBACK, permanent=True)
            if task.key < "invoice-7007"
            else settlement(task)
            for task in api.pull_exactly("billing.charges", 14)
        ]
    )
    api.fill("billing.charges", 5, "renewal-", delay=seconds(7200))


def _order(api, chain_id, resource, done, error=""):
    steps = [
        {"name": name, "queue": "provisioning", "payload": json.dumps(parameters).encode()}
        for name, (parameters, _) in STEPS.items()
    ]
    api.chain("Start", chain_id, resource=resource, steps=steps)
    for _, result in list(STEPS.values())[:done]:
        api.settle(api.pull_one("provisioning"), result=json.dumps(result).encode())
    if error:
        api.settle(api.pull_one("provisioning"), "fail", error=error, permanent=True)
