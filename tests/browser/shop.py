"""A cluster with something on every page."""

import json

from shardq.v1.task_pb2 import NewTask
from tests.router.console.scenes import kill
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


def open_shop(api):
    _charges(api)
    kill(api, "webhooks", 37, "ConnectionRefusedError: partner endpoint refused the connection")
    api.fill("emails.reminders", 1840, delay=seconds(86_400))
    api.fill("search.reindex", 620)
    api.configure("search.reindex", paused=True)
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
    api.call("CancelTasks", filter={"queue": "thumbnails", "key_prefix": "k4"})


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
