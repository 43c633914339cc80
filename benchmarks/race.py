"""shardq and its peers, in turn, on the same cores and the same Postgres."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import driving
from benchmarks.charts import draw_bars
from benchmarks.driving import Entry, Role, percentile, shardq_entry
from benchmarks.stage import ROOT
from tests.support.stubs import seconds


@contextmanager
def _shardq(module, retention, stage):
    with stage.cluster(shards=2) as cluster:
        cluster.api.configure("bench", retention=seconds(retention))
        yield shardq_entry(stage, cluster, module)


@contextmanager
def _on_postgres(stage, command):
    with stage.database() as url:
        entry = Entry(command, url, {"postgres": [stage.postgres.pid]})
        with Role(entry, "setup") as setup:
            assert setup.process.wait() == 0
        yield entry


def _pgqueuer(stage):
    return _on_postgres(stage, [stage.peers_python, "-m", "benchmarks.contestants.with_pgqueuer"])


def _graphile(stage):
    return _on_postgres(stage, [stage.node, "benchmarks/contestants/graphile.mjs"])


@contextmanager
def _celery(stage):
    command = [stage.peers_python, "-m", "benchmarks.contestants.with_celery"]
    with stage.rabbitmq() as (url, pid):
        yield Entry(command, url, {"rabbitmq": [pid]})


class Contestant(NamedTuple):
    enter: Callable
    # The tasks for each measure: a few seconds' worth. 0 leaves it out.
    batches: int
    singles: int = 0
    applications: int = 0
    timed: bool = False


CONTESTANTS = {
    "shardq SDK": Contestant(partial(_shardq, "with_sdk", 3600), 80_000, 25_600, 6400, timed=True),
    "shardq stubs, varied": Contestant(partial(_shardq, "with_varied_tasks", 3600), 150_000, 3840),
    "shardq stubs, uniform, retention 0": Contestant(partial(_shardq, "with_stubs", 0), 200_000),
    "graphile-worker": Contestant(_graphile, 120_000, 1920, timed=True),
    "PgQueuer": Contestant(_pgqueuer, 60_000, 3840, 9600, timed=True),
    "Celery": Contestant(_celery, 4000, 1920, timed=True),
}
MEASURES = {
    "applications": "As applications do, tasks/s",
    "lifecycle": "Batches, tasks/s",
    "singles": "One-task calls/s",
    "latency": "Idle latency p50, ms",
    "lateness": "Lateness p99, ms",
}


def race(stage, runs=3, only="", charts=False, throughput_only=False):
    """Against the peers. --only takes parts of names, with commas."""
    names = [name for name in CONTESTANTS if any(part in name for part in only.split(","))]
    figures = defaultdict(lambda: defaultdict(list))
    costs = defaultdict(lambda: defaultdict(list))
    for _ in range(runs):
        for name in names:
            with CONTESTANTS[name].enter(stage) as entry:
                for measure, figure, cpu in _measure(CONTESTANTS[name], entry, throughput_only):
                    figures[name][measure].append(figure)
                    for role, cost in cpu.items():
                        costs[name, measure][role].append(cost)
    _print(figures, costs)
    for measure in ("applications", "lifecycle", "lateness") if charts else ():
        bars = {name: each[measure] for name, each in figures.items() if each[measure]}
        (ROOT / f"docs/{measure}.svg").write_text(draw_bars(MEASURES[measure], bars))


def _measure(contestant, entry, throughput_only):
    """Yields each measure, its figure, and the CPU for a task by role."""
    if contestant.timed and not throughput_only:
        yield "latency", percentile(driving.delays(entry, 100, rate=50, delay=0), 0.5), {}
        yield "lateness", percentile(driving.delays(entry, 400, rate=100, delay=1), 0.99), {}
    if contestant.applications:
        yield "applications", *driving.as_applications(entry, contestant.applications)
    yield "lifecycle", *driving.lifecycle(entry, contestant.batches)
    if contestant.singles and not throughput_only:
        yield "singles", driving.singles(entry, contestant.singles), {}


def spread(values):
    """The median, then the least and the most."""
    if not values:
        return ""
    form = "{:,.0f}" if median(values) >= 100 else "{:.1f}"
    middle, least, most = (form.format(each(values)) for each in (median, min, max))
    return middle if len(values) == 1 else f"{middle} ({least} to {most})"


def describe_cpu(costs):
    return ", ".join(f"{role} {median(values):.0f}" for role, values in costs.items())


def _print(figures, costs):
    print(f"| | {' | '.join(MEASURES.values())} |\n{'|---' * 6}|")
    for name, measured in figures.items():
        print(f"| {name} | {' | '.join(spread(measured[each]) for each in MEASURES)} |")
    print("\n| | Load | CPU for a task, µs |\n|---|---|---|")
    for (name, measure), by_role in costs.items():
        print(f"| {name} | {MEASURES[measure].partition(',')[0]} | {describe_cpu(by_role)} |")
