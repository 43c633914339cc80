import asyncio

import pytest

import shardq
from shardq._worker.handler import settlements_for
from shardq.v1.task_service_pb2 import SettleRequest


class Run:
    """One workflow on the real cluster. The test makes its wakes, and ends its steps."""

    def __init__(self, api, client, queue, loop):
        self.api, self.client, self.queue, self.loop = api, client, queue, loop
        self.steps = f"{queue}.steps"
        self.held = {}
        client.update_queue(queue, min_backoff=0.001, max_backoff=0.001)
        client.enqueue(queue, key="run")

    def deploy(self, function):
        """A new worker, which remembers nothing."""
        worker = shardq.Worker(self.client)
        worker.workflow(self.queue)(function)
        [self.handler] = worker.registry.handlers

    def wake(self, crash=False):
        """A crash loses the settlement, but not what was sent before it."""
        tasks = [shardq.Task(self.api.pull_one(self.queue), self.handler.decoder)]
        outcomes = self.loop.run(self.handler.perform(tasks, traced=False))
        if crash:
            outcomes = [shardq.NotNow(delay=0)]
        self.client.rpc(SettleRequest(settlements=settlements_for(tasks, outcomes)))
        return self.get()

    def get(self):
        return self.client.get(self.queue, "run")

    def record(self):
        return self.client.list_steps(self.queue, "run")

    def signal(self, name, data=None, **more):
        self.client.signal(self.queue, "run", data, name=name, **more)

    def open_steps(self):
        """By name."""
        count = sum(it.kind == "task" and it.state == "pending" for it in self.record())
        if new := count - len(self.held):
            self.held |= {it.parent.step: it for it in self.api.pull_exactly(self.steps, new)}
        return self.held

    def end(self, position, result=b"", fail=False):
        [name] = [name for name in self.open_steps() if name.startswith(f"{position}:")]
        if fail:
            self.api.settle(self.held.pop(name), "fail", error="broken", permanent=True)
        else:
            self.api.settle(self.held.pop(name), result=result)


@pytest.fixture
def run(api, client, queue):
    with asyncio.Runner() as loop:
        yield Run(api, client, queue, loop)
        loop.run(client.async_twin().close())
