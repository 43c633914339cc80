"""Makes a death of each kind under Sentry, and prints the events. Sentry patches its process."""

import asyncio
import json
import logging
import os
import sys
import threading

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

import shardq

prefix, logs_are_events = sys.argv[1], sys.argv[2] == "True"
events = []


class Keeping(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        events.extend(filter(None, [envelope.get_event()]))


sentry_sdk.init(
    "http://key@127.0.0.1/1",
    transport=Keeping,
    auto_enabling_integrations=False,
    integrations=[LoggingIntegration(event_level=logging.ERROR)] if logs_are_events else [],
)
worker = shardq.Worker()
client = worker.client
SHARED = ConnectionError("one object, raised twice")


@worker.task(f"{prefix}.plain")
def plain(how: str) -> int:
    sentry_sdk.set_tag(how, "set")
    if how == "deliberate":
        raise shardq.Fail("no stock")
    if how == "django":
        # As Django's receiver of `task_finished` does.
        logging.getLogger("django.tasks").error("failed", exc_info=(error := OSError("no disk")))
        raise error
    if how.startswith("shared"):
        raise SHARED
    return "no number" if how == "result" else 1 // 0


@worker.task(f"{prefix}.slow", timeout=2)
async def slow() -> None:
    await asyncio.Event().wait()


@worker.task(f"{prefix}.child", executor="process")
def child(crash: bool) -> None:
    if crash:
        os._exit(3)
    raise KeyError("in the child")


@worker.handler(f"{prefix}.batch", batch_size=2, batch_wait=60)
def batch(tasks):
    raise LookupError("for all")


@worker.workflow(f"{prefix}.flow")
async def order(flow):
    await flow.run(plain, "deliberate")


def work():
    client.update_queue(plain.queue, max_attempts=2, min_backoff=0.001, max_backoff=0.001)
    hows = "exception", "deliberate", "django", "result", "shared1", "shared2"
    tasks = [plain.options(key=how).enqueue(how) for how in hows]
    tasks += [
        client.enqueue(plain.queue, {"how": 7}, key="arguments"),
        slow.options(key="timeout", max_attempts=1).enqueue(),
        child.options(key="child", max_attempts=1).enqueue(False),
        child.options(key="crash", max_attempts=1).enqueue(True),
        client.enqueue(f"{prefix}.batch", key="batch1", max_attempts=1),
        client.enqueue(f"{prefix}.batch", key="batch2", max_attempts=1),
        order.options(key="workflow").enqueue(),
    ]
    for task in tasks:
        assert client.wait(task.queue, task.key, timeout=60).state == "dead"


def work_and_stop():
    try:
        work()
    finally:
        worker.stop()


worker.controls.on_started = threading.Thread(target=work_and_stop).start
worker.run()
json.dump(events, sys.stdout, default=str)
