"""Costs that must grow no faster than the job. `python -m benchmarks.growth [SCENARIO...]`."""

import argparse
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.scale import store
from benchmarks.stage import Stage, cpu_seconds
from shardq.v1.task_pb2 import NewTask
from tests.broker.process.takeover import with_standby
from tests.support.stubs import Drain, seconds
from tests.support.waiting import eventually

_SETTLING_SECONDS = 3


def low_rates(stage, shard_counts=(2, 5), rates=(1, 3, 5), length=20):
    """Small rate limits side by side, with a backlog on every shard."""
    for shards in shard_counts:
        with stage.cluster(shards=shards) as cluster, ExitStack() as stack:
            api, drains = cluster.api, {}
            for rate in rates:
                api.configure(f"rate{rate}", rate_limit=rate)
                api.fill(f"rate{rate}", 2000)
                drains[rate] = stack.enter_context(Drain(api, f"rate{rate}"))
            start = time.monotonic() + _SETTLING_SECONDS
            time.sleep(_SETTLING_SECONDS + length)
            for rate, drain in drains.items():
                times = [at for at, _ in drain.seen if at >= start]
                share = (len(times) - 1) / (times[-1] - times[0]) / rate
                print(f"{shards} shards, {rate} a second: {share:.1%} of the rate")


def many_queues(stage, counts=(5000, 50_000)):
    """A restart with one finished task in each queue."""
    for count in counts:
        with stage.cluster(shards=1) as cluster:
            api, broker = cluster.api, cluster.brokers["a"]
            names = [f"q{number}" for number in range(count)]
            for start in range(0, count, 1000):
                api.enqueue_all([NewTask(queue=name) for name in names[start : start + 1000]])
            for start in range(0, count, 100):
                api.complete_all(api.pull_exactly(some := names[start : start + 100], len(some)))
            began = time.monotonic()
            broker.restart()
            cluster.wait_until_ready()
            down = time.monotonic() - began
            time.sleep(_SETTLING_SECONDS)
            print(
                f"{count:,} queues: serving after {down:.1f} s, and {cpu_seconds(broker.pid):.1f} "
                f"s of CPU by {_SETTLING_SECONDS} s later"
            )


def topic_patterns(stage, queues=400, patterns=100, topics=50):
    """Publishing topics that no earlier call has named, while a standby watches."""
    with stage.cluster(shards=1, standbys=1) as cluster:
        api, times = cluster.api, []
        for queue in range(queues):
            api.configure(f"q{queue}", topics=[f"*.{queue}.{n}.*" for n in range(patterns)])
        with_standby(cluster, "a")
        for number in range(topics):
            began = time.monotonic()
            assert api.publish(f"shop.7.7.{number}", NewTask()) == ["q7"]
            times.append(1000 * (time.monotonic() - began))
        print(
            f"{queues * patterns:,} patterns: {median(times):.0f} ms for a new topic, "
            f"at most {max(times):.0f} ms; {_evictions(cluster)} evictions"
        )


def open_leases(stage, count=500_000):
    """One node recovers the leases, while the other stands by and may evict it."""
    with stage.cluster(shards=1, standbys=2) as cluster:
        api = cluster.api
        store(cluster, "held", count)
        for start in range(0, count, 10_000):
            api.pull_exactly("held", min(10_000, count - start), lease=seconds(3600))
        leader, began = cluster.leader("a"), time.monotonic()
        leader.kill()
        eventually(lambda: api.shard("a").node not in ("", leader.address), 120)
        down = time.monotonic() - began
        assert api.stats("held").leased == count
        print(f"{count:,} leases: serving after {down:.1f} s; {_evictions(cluster)} evictions")


def _evictions(cluster):
    return sum(node.output().count("gone silent") for node in cluster.nodes)


def main():
    known = {each.__name__: each for each in (low_rates, many_queues, topic_patterns, open_leases)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth")
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(known)}; default: all")
    names = parser.parse_args().scenarios or list(known)
    if unknown := set(names) - known.keys():
        parser.error(f"there is no scenario {min(unknown)}")
    with Stage() as stage:
        for name in names:
            known[name](stage)


if __name__ == "__main__":
    main()
