"""The workers of a case: the SDK's own for workflows, and a scripted one for plain steps."""

import json
from functools import cache

import shardq
from shardq._client.consuming import settle
from shardq._model.outcomes import settlement_for
from shardq.v1.task_service_pb2 import SubscribeResponse
from tests.broker import requests
from tests.scenarios.model import programs as p
from tests.scenarios.model.cluster import DirectCaller
from tests.scenarios.model.function import present_wake, workflow


@cache
def _worker():
    worker = shardq.Worker(shardq.Client())
    for queue in (p.ROOTS, p.CHILDREN):
        worker.workflow(queue)(workflow)
    worker.client.async_twin().caller = DirectCaller()
    return worker


class Workers:
    def __init__(self, cluster, ledger, judge):
        self._cluster, self._ledger, self._judge = cluster, ledger, judge
        self._handlers = {each.queues[0]: each for each in _worker().registry.handlers}
        self._taking = set()
        self.caller = _worker().client.async_twin().caller
        self.caller.cluster = cluster
        self.sent = []
        # Once set, every step succeeds.
        self.mended = False
        self.forget_records()

    def forget_records(self):
        _worker().registry.records.__init__()

    def take_what_is_ready(self):
        for queue in p.QUEUES:
            hint = self._cluster.caller.hints.get(queue)
            if hint and hint.ready and queue not in self._taking:
                self._taking.add(queue)
                self._cluster.start("taker", self._take, queue, hint.ready[0].rank)

    async def _take(self, queue, rank):
        reply = await self._cluster.ask("a", requests.take(2, queue, rank))
        self._taking.remove(queue)
        for task in SubscribeResponse.FromString(reply.grant.tasks).tasks:
            delivery = self._ledger.deliveries[task.lease_token]
            self._cluster.start(delivery, self._handle, delivery)

    async def _handle(self, delivery):
        token = delivery.task.lease_token
        if delivery.run:
            handler = self._handlers[delivery.task.queue]
            present_wake.set(delivery)
            [outcome] = await handler.perform([shardq.Task(delivery.task, handler.decoder)], False)
            settlement = settlement_for(token, outcome)
            self._judge.woke(delivery, settlement)
        else:
            settlement = settlement_for(token, self._execute(delivery))
        await settle(self.caller, [settlement])
        self.sent.append(settlement)

    def _execute(self, delivery):
        if not (step := delivery.step):
            return "an operator's task"
        step.executions += 1
        if not self.mended and step.executions <= json.loads(delivery.task.payload).get("fails", 0):
            return shardq.Fail("it failed")
        return f"{step.position}#{delivery.number}"
