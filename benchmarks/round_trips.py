"""How often a task waits for Postgres, counted by putting Postgres far away."""

import itertools
import queue
import random
import time
from statistics import mean, median

import shardq
from benchmarks.distance import at_a_distance
from tests.support.workers import running

_STEPS = 10


def round_trips(stage, milliseconds=40, tasks=30):
    """On 2 shards: the time that a distance adds, divided by that distance."""
    with stage.cluster(shards=2) as cluster:
        near = _measure(cluster.target, tasks, milliseconds)
    with (
        stage.database() as url,
        at_a_distance(url, milliseconds) as proxy,
        stage.cluster_on(proxy.url, shards=2) as cluster,
    ):
        far = _measure(cluster.target, tasks, milliseconds)
    print("| Round trips | Median | Mean |\n|---|---|---|")
    for name in near:
        added = [(each(far[name]) - each(near[name])) * 1000 for each in (median, mean)]
        print(f"| {name} | {' | '.join(f'{each / milliseconds:.1f}' for each in added)} |")


def _measure(target, tasks, milliseconds):
    keys, started = (f"key-{number}" for number in itertools.count()), queue.Queue()
    with shardq.Client(target) as client, running(_worker(client, started)):

        def to_handler(**options):
            client.enqueue("handled", key=next(keys), **options)
            return started.get(timeout=30)

        def enqueue():
            client.enqueue("stored", key=next(keys))
            return time.monotonic()

        def timed(call):
            # At any moment between two heartbeats, and after the last task's settlement.
            time.sleep(milliseconds / 1000 * random.uniform(3, 6))
            began = time.monotonic()
            return call() - began

        loads = {
            "A new task under the user's key": enqueue,
            "To its handler": to_handler,
            "To its handler, in a group": lambda: to_handler(group=next(keys)),
        }
        # The first calls also prepare statements.
        times = {name: [timed(call) for _ in range(tasks + 6)][6:] for name, call in loads.items()}
        times["A workflow's step"] = []
        for run in range(4):
            client.enqueue("flow", {}, key=next(keys))
            steps = [started.get(timeout=30) for _ in range(_STEPS)]
            if run:
                times["A workflow's step"] += [b - a for a, b in itertools.pairwise(steps)]
        return times


def _worker(client, started):
    worker = shardq.Worker(client)

    @worker.handler("handled")
    async def handle(task):
        started.put(time.monotonic())

    @worker.task("step")
    async def step() -> None:
        started.put(time.monotonic())

    @worker.workflow("flow")
    async def flow(flow: shardq.Flow) -> None:
        for _ in range(_STEPS):
            await flow.run(step)

    return worker
