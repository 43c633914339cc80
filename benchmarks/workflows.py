"""Workflows on 2 shards, beside DBOS: `python -m benchmarks.workflows SCENARIO`."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import click

from benchmarks.driving import Entry, Role, percentile, shardq_entry, workers
from benchmarks.stage import ROOT, Stage, cpu_seconds
from shardq.v1.task_pb2 import SETTLE_OUTCOME_APPLIED
from tests.support.stubs import seconds, settlement

_PROBE_PAUSE_SECONDS = 0.02
_IDLE_SECONDS = 5


def size_option(name, default, help):
    return click.option(name, default=default, show_default=True, help=help)


runs_option = size_option("--runs", 2, "How many turns each contestant has.")


@click.group(help=__doc__)
@click.pass_context
def main(context):
    context.obj = context.with_resource(Stage())


@contextmanager
def with_shardq(stage):
    """The cluster, the contestant, and its one worker."""
    with stage.cluster(shards=2) as cluster:
        entry = shardq_entry(stage, cluster, "with_workflows")
        with workers(entry, count=1) as [worker]:
            yield cluster, entry, worker


@contextmanager
def with_dbos(stage):
    python = stage.peers_python
    install = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", python]
    subprocess.run([*install, "dbos==3.9.*"], check=True)
    with stage.database() as url:
        entry = Entry([python, ROOT / "benchmarks/contestants/with_dbos.py"], url)
        with workers(entry, count=1):
            yield entry


def seconds_for(entry, *command):
    with Role(entry, *command) as producer:
        return producer.wait_for("seconds")


def race(stage, command, counts, runs, unit, *arguments):
    """Each has one worker process and one producer process, and they take turns."""
    rates = {"shardq": [], "DBOS": []}
    with with_shardq(stage) as (_, ours, _), with_dbos(stage) as theirs:
        for _ in range(runs):
            for name, entry, count in zip(rates, (ours, theirs), counts, strict=True):
                rates[name].append(count / seconds_for(entry, command, count, *arguments))
                print(f"{name}: {rates[name][-1]:,.0f} {unit} a second, of {count:,}")
    print(f"ratio of the medians: {median(rates['shardq']) / median(rates['DBOS']):.1f}")


@main.command()
@size_option("--count", 1500, "Workflows for shardq.")
@size_option("--peer-count", 600, "Workflows for DBOS.")
@size_option("--threads", 16, "The producer's threads. Each enqueues one workflow at a time.")
@runs_option
@click.pass_obj
def three_steps(stage, count, peer_count, threads, runs):
    """Workflows of three steps, from the first enqueue until the last is done."""
    race(stage, "three_steps", (count, peer_count), runs, "workflows", threads)


@main.command()
@size_option("--count", 10_000, "Children for shardq.")
@size_option("--peer-count", 1000, "Children for DBOS.")
@runs_option
@click.pass_obj
def fan_out(stage, count, peer_count, runs):
    """One workflow that starts children and adds up their results."""
    race(stage, "fan_out", (count, peer_count), runs, "children")


@main.command()
@size_option("--count", 100_000, "Children of the last workflow.")
@click.pass_obj
def large_fan_out(stage, count):
    """Time and memory at three sizes, and what another queue's tasks wait meanwhile."""
    with with_shardq(stage) as (cluster, entry, worker):
        for size in (count // 10, count // 4, count):
            with probing(cluster.api) as delays:
                took = seconds_for(entry, "fan_out", size)
            broker = max(peak_megabytes(each.pid) for each in cluster.brokers.values())
            print(
                f"{size:,} children: {took:.1f} s, {took / size * 1e6:.0f} µs each; peak memory of "
                f"the worker {peak_megabytes(worker.process.pid)} MB, of a broker {broker} MB; "
                f"another queue's p50 {percentile(delays, 0.5):.0f} ms, "
                f"p99 {percentile(delays, 0.99):.0f} ms, longest {delays[-1]:.0f} ms"
            )


@contextmanager
def probing(api):
    """Milliseconds from the start of an enqueue to its delivery, sorted once the block ends.

    Each probe has a thread, so that a slow one does not keep the next from being sent.
    """
    over, delays, senders = threading.Event(), [], []

    def send():
        while not over.wait(_PROBE_PAUSE_SECONDS):
            fields = {"payload": str(time.monotonic()).encode()}
            senders.append(threading.Thread(target=api.enqueue, args=["probe"], kwargs=fields))
            senders[-1].start()

    def receive():
        while sender.is_alive() or len(delays) < len(senders):
            tasks = api.pull("probe", 100, wait=1, lease=seconds(3600))
            delays.extend((time.monotonic() - float(task.payload)) * 1000 for task in tasks)

    sender = threading.Thread(target=send)
    receiver = threading.Thread(target=receive, daemon=True)
    sender.start()
    receiver.start()
    try:
        yield delays
    finally:
        over.set()
        receiver.join(30)
    assert len(delays) == len(senders), "a probe was never delivered"
    delays.sort()


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


@main.command()
@size_option("--count", 1000, "Steps.")
@click.pass_obj
def sequence(stage, count):
    """Steps one after another: the last tenth against the first."""
    with with_shardq(stage) as (_, entry, _), Role(entry, "one_by_one", count) as producer:
        first, last = producer.wait_for("first"), producer.wait_for("last")
    print(f"the first tenth took {first:.2f} s, the last {last:.2f} s; ratio {last / first:.2f}")


@main.command()
@size_option("--count", 1_000_000, "Workflows.")
@click.pass_obj
def waiting(stage, count):
    """Workflows that wait for a signal or a timer of two days. Plain stubs make them."""
    timer = {"steps": [{"name": "timeout", "timer": seconds(2 * 86_400)}]}
    with stage.cluster(shards=2) as cluster:
        api, began = cluster.api, time.monotonic()
        brokers = [broker.pid for broker in cluster.brokers.values()]
        for start in range(0, count, 2000):
            keys = api.fill("waiting", min(2000, count - start), prefix=f"{start}-")
            tasks = api.pull_exactly("waiting", len(keys))
            waits = [settlement(it, "spawn", **timer, wait={"until_events": 1}) for it in tasks]
            assert {it.outcome for it in api.settle_all(waits)} == {SETTLE_OUTCOME_APPLIED}
        stats = api.stats("waiting")
        print(f"{stats.parked:,} parked and {stats.leased} leased", end=" ")
        print(f"after {time.monotonic() - began:.0f} s")
        cpu = sum(map(cpu_seconds, brokers))
        time.sleep(_IDLE_SECONDS)
        share = (sum(map(cpu_seconds, brokers)) - cpu) / _IDLE_SECONDS
        print(f"at rest the brokers use {share:.1%} of a core")
        print(f"peak memory of a broker: {max(map(peak_megabytes, brokers))} MB")
        began = time.monotonic()
        api.signal("waiting", "0-0", name="go")
        assert api.pull_one("waiting").key == "0-0"
        print(f"a signal wakes one in {(time.monotonic() - began) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
