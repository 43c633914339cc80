"""Steady traffic that remembers every failure, for watching a change of shards from outside."""

import threading
import time
from collections import Counter
from itertools import count

import grpc

from shardq.v1.task_pb2 import SETTLE_OUTCOME_APPLIED, NewTask
from shardq.v1.task_service_pb2 import SettleRequest, SubscribeRequest
from tests.support.stubs import TIMEOUT, seconds, settlement
from tests.support.waiting import eventually


class Traffic:
    """A producer and one unbroken subscription on each router. Use it in a `with` block."""

    def __init__(self, routers, queue, batch=10, pause=0.1):
        self.failures = []
        self.enqueued = []
        self.latencies = []
        self.delivered = Counter()
        self._routers, self._queue, self._batch, self._pause = routers, queue, batch, pause
        self._settling = []
        self._numbers = count()
        self._lock = threading.Lock()
        self._over = threading.Event()

    def __enter__(self):
        request = SubscribeRequest(queues=[self._queue], max_in_flight=500, lease=seconds(600))
        self._calls = [api.tasks.Subscribe(request) for api in self._routers]
        self._producers = [self._start(self._produce, api) for api in self._routers]
        pairs = zip(self._routers, self._calls, strict=True)
        self._consumers = [self._start(self._consume, *pair) for pair in pairs]
        return self

    def __exit__(self, failure, *_):
        self._over.set()
        for thread in self._producers:
            thread.join()
        try:
            if not failure:
                eventually(self._has_caught_up, 60)
        finally:
            for call, thread in zip(self._calls, self._consumers, strict=True):
                call.cancel()
                thread.join()

    def check(self):
        """No call failed, and each task was delivered once."""
        assert not self.failures
        outcomes = {result.outcome for call in self._settling for result in call.result().results}
        assert outcomes == {SETTLE_OUTCOME_APPLIED}
        assert self.enqueued and self.delivered == Counter(self.enqueued)
        stats = self._routers[0].stats(self._queue)
        assert (stats.done, stats.pending, stats.leased) == (len(self.enqueued), 0, 0)

    def _has_caught_up(self):
        if not self.failures:
            assert len(self.delivered) >= len(self.enqueued), self._routers[0].stats(self._queue)
        return True

    def _start(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except (grpc.RpcError, AssertionError) as error:
                if not (isinstance(error, grpc.Call) and error.code().name == "CANCELLED"):
                    self.failures.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        return thread

    def _produce(self, api):
        while not self._over.wait(self._pause):
            keys = [f"live{next(self._numbers)}" for _ in range(self._batch)]
            began = time.monotonic()
            api.enqueue_all([NewTask(queue=self._queue, key=key) for key in keys])
            self.latencies.append(time.monotonic() - began)
            self.enqueued.extend(keys)

    def _consume(self, api, call):
        """Settles without waiting, so that a busy machine does not build a backlog."""
        for response in call:
            request = SettleRequest(settlements=map(settlement, response.tasks))
            self._settling.append(api.tasks.Settle.future(request, timeout=TIMEOUT))
            with self._lock:
                self.delivered.update(task.key for task in response.tasks)
