"""The TypeScript SDK against the queues that Node teams use, on the same cores."""

import socket
import subprocess
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks import driving
from benchmarks.driving import Entry, Role, percentile, shardq_entry
from benchmarks.race import describe_cpu, spread
from benchmarks.stage import PEERS, free_port
from shardq_cli.local.child import Child
from tests.support.typescript import built_package
from tests.support.waiting import eventually

OURS = "shardq"
BATCHES, SINGLES, LATENCY = "Batches, tasks/s", "One-task calls/s", "Idle latency p50, ms"


def _command(stage, contestant):
    return [stage.node, f"benchmarks/contestants/{contestant}.mjs"]


@contextmanager
def _shardq(stage):
    built_package()
    with stage.cluster(shards=2) as cluster:
        yield replace(shardq_entry(stage, cluster), command=_command(stage, "with_typescript"))


@contextmanager
def _graphile(stage):
    with stage.database() as url:
        entry = Entry(_command(stage, "graphile"), url, {"postgres": [stage.postgres.pid]})
        with Role(entry, "setup") as setup:
            assert setup.process.wait() == 0
        yield entry


@contextmanager
def _bullmq(stage):
    """Redis answers only after an fsync, as Postgres does."""
    command, port = _command(stage, "bullmq"), free_port()
    if not (PEERS / "node_modules/bullmq").exists():
        install = ["npm", "install", "--silent", "--prefix", PEERS, "bullmq@6", "ioredis@5"]
        subprocess.run(install, check=True)
    folder = Path(tempfile.mkdtemp(dir=stage.folder))
    place = ["--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
    durability = ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
    redis = Child(["redis-server", *place, *durability], folder / "redis.log")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
        yield Entry(command, f"127.0.0.1:{port}", {"redis": [redis.process.pid]})
    finally:
        redis.stop()


# With the tasks for batches and for one-task calls: a few seconds' worth.
CONTESTANTS = {
    OURS: (_shardq, 120_000, 38_400),
    "graphile-worker": (_graphile, 120_000, 3840),
    "BullMQ": (_bullmq, 30_000, 19_200),
}


def typescript(stage, runs=3, only=""):
    """The TypeScript SDK against graphile-worker and BullMQ. --only takes parts of names."""
    figures = {measure: defaultdict(list) for measure in (BATCHES, SINGLES, LATENCY)}
    costs = defaultdict(lambda: defaultdict(list))
    names = [name for name in CONTESTANTS if any(part in name for part in only.split(","))]
    for name in names * runs:
        enter, batches, singles = CONTESTANTS[name]
        with enter(stage) as entry:
            delays = driving.delays(entry, 100, rate=50, delay=0)
            figures[LATENCY][name].append(percentile(delays, 0.5))
            rate, cpu = driving.lifecycle(entry, batches)
            figures[BATCHES][name].append(rate)
            figures[SINGLES][name].append(driving.singles(entry, singles))
        for role, cost in cpu.items():
            costs[name][role].append(cost)
    _print(figures, costs)


def _print(figures, costs):
    print("| Measure | Contestant | Figure | shardq's ratio to it | CPU for a task, µs |")
    print("|---" * 5 + "|")
    for measure, by_name in figures.items():
        for name, measured in by_name.items():
            # Each run's own ratio, since the machine's speed drifts from run to run.
            pairs = zip(by_name.get(OURS, ()) if name != OURS else (), measured, strict=False)
            ratio = spread([ours / its for ours, its in pairs], digits=2)
            cpu = describe_cpu(costs[name]) if measure == BATCHES else ""
            print(f"| {measure} | {name} | {spread(measured)} | {ratio} | {cpu} |")
