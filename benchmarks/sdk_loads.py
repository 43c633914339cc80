"""For `sdk_cost`: runs each load that stdin names, and prints its µs of CPU for each task."""

import asyncio
import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import shardq

SMALL, LARGE = b"x" * 400, b"x" * 100_000
client = shardq.Client()


def cost(count, work):
    """`process_time` counts every thread, also those of a C library."""
    began = time.process_time()
    work()
    return (time.process_time() - began) / count * 1e6


def get(queue):
    key = client.enqueue(queue, SMALL).key
    return cost(200, lambda: [client.get(queue, key) for _ in range(200)])


def enqueue(queue):
    return cost(200, lambda: [client.enqueue(queue, SMALL) for _ in range(200)])


def enqueue_async(queue):
    with asyncio.Runner() as runner:
        other = shardq.AsyncClient()

        async def send(count):
            for _ in range(count):
                await other.enqueue(queue, SMALL)

        runner.run(send(1))
        spent = cost(200, lambda: runner.run(send(200)))
        runner.run(other.close())
    return spent


def enqueue_from_threads(queue):
    with ThreadPoolExecutor(16) as threads:
        return cost(800, lambda: list(threads.map(client.enqueue, [queue] * 800, [SMALL] * 800)))


def enqueue_many(payload, count):
    def load(queue):
        tasks = [shardq.NewTask(queue, payload)] * count
        return cost(count, lambda: client.enqueue_many(tasks))

    return load


def pull_and_settle(payload, count):
    def load(queue):
        client.enqueue_many([shardq.NewTask(queue, payload)] * count)
        batches = client.pull(queue, max_tasks=1000, wait=0, payload_type=bytes)
        return cost(count, lambda: [client.settle(batch) for batch in batches])

    return load


def work_in_batches(queue):
    count, seen, worker = 12_000, [], shardq.Worker(client)
    client.enqueue_many([shardq.NewTask(queue, SMALL)] * count)

    @worker.handler(queue, batch_size=500)
    def handle(tasks: list[shardq.Task[bytes]]):
        seen.extend(tasks)
        if len(seen) >= count:
            worker.stop()

    return cost(count, worker.run)


LOADS = {
    "get": get,
    "enqueue": enqueue,
    "enqueue, async": enqueue_async,
    "enqueue, 16 threads": enqueue_from_threads,
    "enqueue_many, 400 B": enqueue_many(SMALL, 6000),
    "enqueue_many, 100 kB": enqueue_many(LARGE, 200),
    "pull and settle, 400 B": pull_and_settle(SMALL, 6000),
    "pull and settle, 100 kB": pull_and_settle(LARGE, 200),
    "worker, batches of 500": work_in_batches,
}

if __name__ == "__main__":
    assert shardq.__file__.startswith(os.environ["PYTHONPATH"]), shardq.__file__
    for line in sys.stdin:
        print(LOADS[line.strip()](f"q{secrets.token_hex(6)}"), flush=True)
