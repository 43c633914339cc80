"""What a backlog of large tasks costs in memory, and in another queue's latency."""

import json
import multiprocessing
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random

import shardq
from shardq.limits import LARGEST_PAYLOAD_BYTES
from tests.support.waiting import eventually

_PATIENCE = 600
_PRODUCERS = 4
_PROBES_A_SECOND = 50


def _payload(size):
    """JSON that compresses to about half, which costs Postgres more than random bytes do."""
    random = Random(0)
    rows = [
        {"id": n, "sku": random.randbytes(4).hex(), "price": random.random()}
        for n in range(size // 50)
    ]
    return json.dumps(rows).encode()[:size]


def _peak_mib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def _produce(target, payload, count):
    with shardq.Client(target, timeout=_PATIENCE) as client, ThreadPoolExecutor(_PRODUCERS) as pool:
        list(pool.map(lambda _: client.enqueue("large", payload), range(count)))


def _work(target):
    worker = shardq.Worker(shardq.Client(target))

    @worker.handler("large", concurrency=2, prefetch=1000)
    def echo(task: shardq.Task[bytes]):
        return task.payload

    worker.run()


@contextmanager
def _process(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


class _Probe:
    """Enqueues small tasks at a fixed rate, however slow earlier ones are, and handles them."""

    def __init__(self, client):
        self._client = client
        self._delays = []
        self.worker = shardq.Worker(client)
        self.worker.handler("small", concurrency=64)(self._note)

    def _note(self, task):
        self._delays.append(time.monotonic() - task.payload)

    def measure(self, is_over):
        """Milliseconds from the start of an enqueue to its handler, sorted."""
        self._delays, sent, began = [], [], time.monotonic()
        with ThreadPoolExecutor(64) as pool:
            while not is_over() and time.monotonic() < began + _PATIENCE:
                sent.append(pool.submit(self._client.enqueue, "small", time.monotonic()))
                time.sleep(max(began + len(sent) / _PROBES_A_SECOND - time.monotonic(), 0))
        eventually(lambda: len(self._delays) >= len([each.result() for each in sent]), _PATIENCE)
        return sorted(1000 * each for each in self._delays)


@contextmanager
def _in_thread(function):
    """Gives a test of whether it has returned."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function)
        yield future.done
        future.result()


def large(stage, count=48, mib=LARGEST_PAYLOAD_BYTES >> 20, shards=2):
    """Memory, and another queue's latency, while large tasks are stored, run and erased."""
    payload = _payload(mib << 20)
    with stage.cluster(shards=shards) as cluster, shardq.Client(cluster.target) as client:
        client.update_queue("large", max_payload=len(payload))
        probe = _Probe(client)
        handling = threading.Thread(target=probe.worker.run)
        handling.start()

        def report(phase, is_over, other=None):
            began = time.monotonic()
            delays = probe.measure(is_over)
            seconds = time.monotonic() - began
            p50, p99 = (delays[int(len(delays) * share)] for share in (0.5, 0.99))
            broker = max(_peak_mib(each.pid) for each in cluster.brokers.values())
            memory = broker, _peak_mib(cluster.routers[0].pid), _peak_mib(other) if other else ""
            figures = phase, round(seconds, 1), *map(round, (p50, p99, delays[-1])), *memory
            print("|", " | ".join(map(str, figures)), "|", flush=True)

        def until_done():
            give_up = time.monotonic() + _PATIENCE
            while client.get_queue("large").stats.done < count:
                assert time.monotonic() < give_up
                time.sleep(0.25)

        def erase():
            client.update_queue("large", retention=0)
            time.sleep(3)
            eventually(lambda: not client.get_queue("large").stats.done, _PATIENCE)

        try:
            print(
                f"{count} tasks of {mib} MiB on {os.cpu_count()} cores. Memory is the peak so far."
            )
            print("| Phase | s | Other queue: p50 ms | p99 | Most | Broker MiB | Router | Worker |")
            with _in_thread(lambda: time.sleep(3)) as is_over:
                report("Idle", is_over)
            with _process(_produce, cluster.target, payload, count) as producer:
                report("Enqueueing", lambda: not producer.is_alive())
                assert producer.exitcode == 0
            with _process(_work, cluster.target) as worker, _in_thread(until_done) as is_over:
                report("Handling, with results as large", is_over, worker.pid)
            with _in_thread(erase) as is_over:
                report("Erasing", is_over)
        finally:
            probe.worker.stop()
            handling.join()
