"""The generated stubs, with shorthands for what tests do most."""

import queue as queue_module
import threading
import time
from contextlib import contextmanager, suppress
from datetime import timedelta

import grpc
import pytest

from shardq.limits import MAX_RESPONSE_BYTES
from shardq.v1 import admin_service_pb2 as admin
from shardq.v1 import (
    admin_service_pb2_grpc,
    chain_service_pb2,
    chain_service_pb2_grpc,
    task_service_pb2_grpc,
)
from shardq.v1 import task_pb2 as tasks
from shardq.v1 import task_service_pb2 as service
from tests.support.waiting import eventually

TIMEOUT = 60


def seconds(count):
    return timedelta(seconds=count)


def settlement(task, action="complete", **fields):
    return tasks.Settlement(lease_token=task.lease_token, **{action: fields})


@contextmanager
def fails_with(code, *words):
    with pytest.raises(grpc.RpcError) as raised:
        yield
    assert raised.value.code().name == code, raised.value.details()
    for word in words:
        assert word in raised.value.details()


class Stubs:
    def __init__(self, address, largest_response=MAX_RESPONSE_BYTES):
        options = {
            "grpc.max_receive_message_length": largest_response,
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 100,
        }
        self.channel = grpc.insecure_channel(address, list(options.items()))
        self.tasks = task_service_pb2_grpc.TaskServiceStub(self.channel)
        self.admin = admin_service_pb2_grpc.AdminServiceStub(self.channel)
        self.chains = chain_service_pb2_grpc.ChainServiceStub(self.channel)

    def close(self):
        self.channel.close()

    def enqueue(self, queue, key="", **fields):
        return self.enqueue_all([tasks.NewTask(queue=queue, key=key, **fields)])[0]

    def enqueue_all(self, new_tasks, **fields):
        request = service.EnqueueRequest(tasks=new_tasks, **fields)
        return self.tasks.Enqueue(request, timeout=TIMEOUT).results

    def fill(self, queue, count, prefix="k", **fields):
        """Enqueue this many tasks. Returns their keys."""
        keys = [f"{prefix}{number}" for number in range(count)]
        for start in range(0, count, 5000):
            some = keys[start : start + 5000]
            self.enqueue_all([tasks.NewTask(queue=queue, key=key, **fields) for key in some])
        return keys

    def pull(self, queue, count=1, wait=0, **fields):
        queues = [queue] if isinstance(queue, str) else queue
        request = service.PullRequest(queues=queues, max_tasks=count, wait=seconds(wait), **fields)
        [response] = self.tasks.Pull(iter([request]), timeout=TIMEOUT)
        return list(response.tasks)

    def pull_exactly(self, queue, count, **fields):
        deadline, pulled = time.monotonic() + TIMEOUT, []
        while len(pulled) < count:
            assert time.monotonic() < deadline, f"got only {len(pulled)} of {count}"
            pulled += self.pull(queue, min(count - len(pulled), 10_000), wait=1, **fields)
        return pulled

    def pull_one(self, queue, **fields):
        return self.pull_exactly(queue, 1, **fields)[0]

    def settle(self, task, action="complete", **fields):
        """Returns the outcome's short name."""
        [result] = self.settle_all([settlement(task, action, **fields)])
        return tasks.SettleOutcome.Name(result.outcome).removeprefix("SETTLE_OUTCOME_")

    def settle_all(self, settlements):
        request = service.SettleRequest(settlements=settlements)
        return self.tasks.Settle(request, timeout=TIMEOUT).results

    def complete_all(self, delivered):
        results = self.settle_all([settlement(task) for task in delivered])
        assert {result.outcome for result in results} <= {tasks.SETTLE_OUTCOME_APPLIED}

    def subscribe(self, queue, window=1, **fields):
        queues = [queue] if isinstance(queue, str) else queue
        request = service.SubscribeRequest(queues=queues, max_in_flight=window, **fields)
        return Subscription(self.tasks.Subscribe(request))

    def _on_task(self, rpc, queue, key, fields):
        request = getattr(service, f"{rpc}Request")(queue=queue, key=key, **fields)
        return getattr(self.tasks, rpc)(request, timeout=TIMEOUT).task

    def get(self, queue, key, **fields):
        return self._on_task("GetTask", queue, key, fields)

    def reschedule(self, queue, key, **fields):
        return self._on_task("Reschedule", queue, key, fields)

    def cancel(self, queue, key, **fields):
        return self._on_task("Cancel", queue, key, fields)

    def signal(self, queue, key, **fields):
        return self._on_task("Signal", queue, key, fields)

    def call(self, rpc, **fields):
        """Any AdminService RPC."""
        return getattr(self.admin, rpc)(getattr(admin, f"{rpc}Request")(**fields), timeout=TIMEOUT)

    def chain(self, verb, chain_id, **fields):
        """Start, Get, Await, Abort or Retry."""
        request = getattr(chain_service_pb2, f"{verb}ChainRequest")(id=chain_id, **fields)
        return getattr(self.chains, f"{verb}Chain")(request, timeout=TIMEOUT).chain

    def publish(self, topic, *new_tasks, **fields):
        request = service.PublishRequest(topic=topic, tasks=new_tasks, **fields)
        return list(self.tasks.Publish(request, timeout=TIMEOUT).queues)

    def finished(self, operation):
        def probe():
            latest = self.call("GetOperation", id=operation.id).operation
            return latest.state != admin.OPERATION_STATE_RUNNING and latest

        return eventually(probe, TIMEOUT)

    def operate(self, rpc, **fields):
        """Run a bulk operation to its end."""
        return self.finished(self.call(rpc, **fields).operation)

    def configure(self, queue, **settings):
        return self.call("UpdateQueue", queue=admin.Queue(name=queue, **settings)).queue

    def stats(self, queue):
        return self.call("GetQueue", name=queue).stats

    def cluster(self):
        return self.call("GetCluster")

    def shard(self, name):
        found = [shard for shard in self.cluster().shards if shard.name == name]
        return found[0] if found else admin.Shard()

    def list_tasks(self, page_size=1000, include_payloads=False, **wanted):
        found, token = [], ""
        while True:
            page = self.call(
                "ListTasks",
                filter=wanted,
                page_size=page_size,
                page_token=token,
                include_payloads=include_payloads,
            )
            found += page.tasks
            if not (token := page.next_page_token):
                return found


class Subscription:
    """Reads a Subscribe call in the background. Use it in a `with` block."""

    def __init__(self, call):
        self.call = call
        self.received = queue_module.SimpleQueue()
        self.error = None
        assert not next(call).tasks
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        try:
            for response in self.call:
                for task in response.tasks:
                    self.received.put(task)
        except grpc.RpcError as error:
            self.error = error

    def take(self, count):
        return [self.received.get(timeout=TIMEOUT) for _ in range(count)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call.cancel()
        self._reader.join()


class Drain:
    """Completes whatever a queue delivers, in the background, and notes when each task came."""

    def __init__(self, api, queue, window=100, handle=settlement):
        self.seen = []
        self._api, self._handle = api, handle
        queues = [queue] if isinstance(queue, str) else queue
        request = service.SubscribeRequest(queues=queues, max_in_flight=window)
        self._call = api.tasks.Subscribe(request)
        self._worker = threading.Thread(target=self._work)
        self._worker.start()

    def keys_seen(self):
        return [task.key for _, task in self.seen]

    def _work(self):
        with suppress(grpc.RpcError):
            for response in self._call:
                self.seen += [(time.monotonic(), task) for task in response.tasks]
                self._api.settle_all([self._handle(task) for task in response.tasks])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call.cancel()
        self._worker.join()
