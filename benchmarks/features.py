"""What the features cost, each against the same cluster without it."""

import asyncio
import threading
import time
import urllib.request
from contextlib import ExitStack
from statistics import median

import grpc
import psycopg
import uvloop

from benchmarks import driving
from benchmarks.driving import percentile
from benchmarks.scale import forgetful, speed, store
from benchmarks.stage import cpu_seconds
from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import AwaitRequest
from shardq.v1.task_service_pb2_grpc import TaskServiceStub
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from tests.support.cluster import free_address
from tests.support.stubs import Drain, seconds, settlement
from tests.support.waiting import eventually


def compare(label, plain, other, runs):
    pairs = [(plain(), other()) for _ in range(runs)]
    ratios = sorted(with_it / without for without, with_it in pairs)
    print(
        f"{label}: {median(ratios):.2f} of the throughput ({ratios[0]:.2f} to {ratios[-1]:.2f}), "
        f"which is {median(without for without, _ in pairs):,.0f} tasks/s without"
    )


def limits(stage, runs=3):
    """A max_leased that does not bind, and how closely rate limits are met."""
    with stage.cluster(shards=2) as cluster:
        plain = forgetful(stage, cluster)
        limited = forgetful(stage, cluster, "limited", max_leased=1_000_000)
        compare("With a high max_leased", lambda: speed(plain), lambda: speed(limited), runs)
    owners = wanted_owners(dict.fromkeys("abc", 1))
    anywhere = [f"k{number}" for number in range(3000)]
    on_one = [key for key in anywhere if owners[slot_for(key)] == "a"]
    cases = {
        "50-spread": (50, anywhere),
        "50-on-one-shard": (50, on_one),
        "1-spread": (1, anywhere),
    }
    with stage.cluster(shards=3, routers=2) as cluster, ExitStack() as stack:
        drains = {}
        for queue, (rate, keys) in cases.items():
            cluster.api.configure(queue, rate_limit=rate)
            cluster.api.enqueue_all([NewTask(queue=queue, key=key) for key in keys])
            drains[queue] = [stack.enter_context(Drain(cluster.through(n), queue)) for n in (0, 1)]
        start = time.monotonic() + 1
        time.sleep(12)
        for queue, pair in drains.items():
            times = [at - start for each in pair for at, _ in each.seen if 0 <= at - start < 10]
            most = max(sum(at <= other < at + 1 for other in times) for at in times)
            print(f"Limit {queue}: {len(times) / 10:.1f} a second, at most {most} in any second")


def queues(stage, count=3500, runs=3):
    """Thousands of queues with consumers, each holding a task for tomorrow."""
    names = [f"idle{number}" for number in range(count)]
    with stage.cluster(shards=2) as few, stage.cluster(shards=2) as many, ExitStack() as stack:
        many.api.enqueue_all([NewTask(queue=name, delay=seconds(86_400)) for name in names])
        for start in range(0, count, 35):
            stack.enter_context(many.api.subscribe(names[start : start + 35]))
        pids = [broker.pid for broker in many.brokers.values()]
        before = list(map(cpu_seconds, pids))
        time.sleep(10)
        idle = max(cpu_seconds(pid) - spent for pid, spent in zip(pids, before, strict=True)) / 10
        print(f"With {count:,} idle queues a broker uses {idle:.1%} of a core")
        alone, crowded = forgetful(stage, few), forgetful(stage, many)
        compare("A busy queue among them", lambda: speed(alone), lambda: speed(crowded), runs)


def deletion(stage, tasks=1_000_000):
    """Deleting by filter under live traffic, with both brokers restarted halfway."""
    with stage.cluster(shards=2) as cluster:
        api, entry = cluster.api, forgetful(stage, cluster)
        store(cluster, "old", tasks, delay=seconds(86_400))

        def latency():
            seen = driving.delays(entry, 500, rate=100, delay=0)
            return f"p50 {percentile(seen, 0.5):.1f} ms, p99 {percentile(seen, 0.99):.1f} ms"

        def progress():
            return api.call("GetOperation", id=operation.id).operation

        print(f"Live latency before: {latency()}")
        began, operation = (
            time.monotonic(),
            api.call("DeleteTasks", filter={"queue": "old"}).operation,
        )
        print(f"While deleting: {latency()}")
        eventually(lambda: progress().changed >= tasks / 2, 900)
        for broker in cluster.brokers.values():
            broker.restart()
        cluster.wait_until_ready()
        print(f"After the restart: {latency()}")
        eventually(lambda: progress().HasField("finish_time"), 900)
        print(f"Done in {time.monotonic() - began:.0f} s, with {api.stats('old').pending} left")


def waiters(stage, count=10_000):
    """The statements that brokers run while this many Await calls wait, and while none does."""
    with stage.cluster(shards=2) as cluster:
        uvloop.run(_wait(cluster, cluster.api.fill("calls", count)))


async def _wait(cluster, keys):
    async def transactions_a_second():
        statement = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
        readings = []
        for pause in (3, 5):
            await asyncio.sleep(pause)
            with psycopg.connect(cluster.dsn) as connection:
                readings += connection.execute(statement).fetchone()
        return (readings[1] - readings[0]) / 5

    idle = await transactions_a_second()
    async with grpc.aio.insecure_channel(
        cluster.target, [("grpc.enable_http_proxy", 0)]
    ) as channel:
        stub = TaskServiceStub(channel)
        calls = [stub.Await(AwaitRequest(queue="calls", key=key)) for key in keys]
        await asyncio.sleep(5)
        waiting = await transactions_a_second()
        assert not any(call.done() for call in calls)
        pulled = cluster.api.pull_exactly("calls", len(keys))
        cluster.api.settle_all([settlement(task, result=b"r") for task in pulled])
        answered = sum(each.task.result == b"r" for each in await asyncio.gather(*calls))
    print(f"Transactions a second: {idle:.1f} idle, {waiting:.1f} with {len(keys):,} waiting")
    print(f"{answered:,} were then answered")


def metrics(stage, runs=5):
    """Metrics on and scraped every second, against OTEL_SDK_DISABLED."""
    off = {"OTEL_SDK_DISABLED": "true"}
    with stage.cluster(shards=2, env=off) as without, stage.cluster(shards=2) as scraped:
        addresses = [scraped.routers[0].http]
        for broker in scraped.brokers.values():
            addresses.append(free_address())
            broker.command += ["--http", addresses[-1]]
            broker.restart()
        scraped.wait_until_ready()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def scrape(over):
            while not over.wait(1):
                for address in addresses:
                    opener.open(f"http://{address}/metrics").read()

        def speed_while_scraped():
            over = threading.Event()
            threading.Thread(target=scrape, args=[over], daemon=True).start()
            try:
                return speed(forgetful(stage, scraped))
            finally:
                over.set()

        compare("With metrics", lambda: speed(forgetful(stage, without)), speed_while_scraped, runs)
