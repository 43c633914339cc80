"""From `emit` to a waiting reader, alone and beside many tasks that all emit."""

import asyncio
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median, quantiles

import shardq
from benchmarks.stage import ROOT, cpu_seconds

QUEUE = "emit"


def output(stage, tasks=200, rate=50, seconds=10, readers=10):
    """Latency to a reader, and whether `tasks` that each emit `rate` items a second are carried."""
    with stage.cluster(shards=2) as cluster, _worker(cluster.target, tasks) as worker:
        processes = {
            "worker": [worker.pid],
            "router": [each.pid for each in cluster.routers],
            "brokers": [each.pid for each in cluster.brokers.values()],
            "Postgres": [stage.postgres.pid],
        }
        for count, followed in dict.fromkeys([(1, 1), (tasks, readers), (tasks, tasks)]):
            before = {name: sum(map(cpu_seconds, pids)) for name, pids in processes.items()}
            own = time.process_time()
            items = count * rate * seconds
            took, delays = asyncio.run(_run(cluster.target, count, followed, rate, seconds))
            costs = {it: sum(map(cpu_seconds, processes[it])) - before[it] for it in processes}
            costs["readers"] = time.process_time() - own
            print(
                f"{count} emitting, {followed} followed: {items / took:,.0f} items/s stored; to a "
                f"reader {median(delays) * 1000:.1f} ms at the median, "
                f"{quantiles(delays, n=100)[-1] * 1000:.1f} at p99\n  µs of CPU for an item: "
                + ", ".join(f"{name} {cost / items * 1e6:.0f}" for name, cost in costs.items()),
                flush=True,
            )


@contextmanager
def _worker(target, concurrency):
    command = [sys.executable, "-m", "benchmarks.output", target, str(concurrency)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


async def _run(target, count, followed, rate, seconds):
    """Returns the time from the first emit until every task is done, and each item's delay."""
    keys, delays = [f"{count}-{followed}-{number}" for number in range(count)], []
    # By then the tasks have been delivered, and their readers wait.
    start = time.monotonic() + 2

    def new_task(number):
        plan = {"start": start + number / count / rate, "rate": rate, "items": rate * seconds}
        return shardq.NewTask(QUEUE, plan, key=keys[number])

    async def follow(key):
        expected = 1
        async for item in client.stream_output(QUEUE, key, timeout=60):
            assert item.number == expected
            expected += 1
            delays.append(time.monotonic() - item.value["at"])
        assert expected == rate * seconds + 1

    async with shardq.AsyncClient(target) as client:
        await client.enqueue_many(map(new_task, range(count)))
        await asyncio.gather(*map(follow, keys[:followed]))
        ended = await asyncio.gather(*[client.wait(QUEUE, key, timeout=60) for key in keys])
        assert {(task.state, task.attempt) for task in ended} == {("done", 1)}
        return time.monotonic() - start, delays


def _emit(target, concurrency):
    worker = shardq.Worker(shardq.Client(target))
    worker.on_start(lambda: print(flush=True))

    @worker.task(QUEUE, concurrency=concurrency)
    async def emit(start: float, rate: int, items: int) -> None:
        task = shardq.current_task()
        for number in range(items):
            await asyncio.sleep(start + number / rate - time.monotonic())
            task.emit({"text": " word", "at": time.monotonic()})

    worker.run()


if __name__ == "__main__":
    _emit(sys.argv[1], int(sys.argv[2]))
