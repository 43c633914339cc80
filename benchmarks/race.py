"""shardq and its peers, in turn, on the same cores and the same Postgres."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import driving
from benchmarks.charts import draw_bars
from benchmarks.distance import at_a_distance
from benchmarks.driving import Entry, Role, percentile, python_contestant, shardq_entry
from benchmarks.stage import ROOT
from tests.support.replicas import Deployment
from tests.support.stubs import seconds


@contextmanager
def _two_shards(module, retention, stage, url):
    with stage.cluster_on(url, shards=2) as cluster:
        cluster.api.configure("bench", retention=seconds(retention))
        yield shardq_entry(stage, cluster, module)


@contextmanager
def _serve(stage, url):
    with closing(Deployment(Path(tempfile.mkdtemp(dir=stage.folder)), url)) as deployment:
        [replica] = deployment.start()
        servers = {"serve": [replica.pid], "postgres": [stage.postgres.pid]}
        yield Entry(python_contestant("with_sdk"), replica.address, servers)
        assert not deployment.tracebacks(), deployment.tracebacks()


@contextmanager
def _on_postgres(stage, url, command):
    entry = Entry(command, url, {"postgres": [stage.postgres.pid]})
    with Role(entry, "setup") as setup:
        assert setup.process.wait() == 0
    yield entry


def _pgqueuer(stage, url):
    return _on_postgres(stage, url, python_contestant("with_pgqueuer", stage.peers_python))


def _graphile(stage, url):
    return _on_postgres(stage, url, [stage.node, "benchmarks/contestants/graphile.mjs"])


@contextmanager
def _celery(stage, _):
    with stage.rabbitmq() as (url, pid):
        yield Entry(python_contestant("with_celery", stage.peers_python), url, {"rabbitmq": [pid]})


class Contestant(NamedTuple):
    enter: Callable
    # The tasks for each load: a few seconds' worth. 0 leaves it out.
    batches: int = 0
    singles: int = 0
    applications: int = 0
    paced: int = 0


CONTESTANTS = {
    "shardq SDK": Contestant(partial(_two_shards, "with_sdk", 3600), 80_000, 25_600, 6400, 100),
    "shardq SDK, on serve": Contestant(_serve, applications=6400, paced=100),
    "shardq stubs, varied": Contestant(
        partial(_two_shards, "with_varied_tasks", 3600), 150_000, 3840
    ),
    "shardq stubs, uniform, retention 0": Contestant(
        partial(_two_shards, "with_stubs", 0), 200_000
    ),
    "graphile-worker": Contestant(_graphile, 120_000, 1920, paced=100),
    "PgQueuer": Contestant(_pgqueuer, 60_000, 3840, 9600, 100),
    "Celery": Contestant(_celery, 4000, 1920, paced=100),
}


def _latency(entry, count):
    return percentile(driving.delays(entry, count, rate=50, delay=0), 0.5), {}


def _lateness(entry, count):
    return percentile(driving.delays(entry, 4 * count, rate=100, delay=1), 0.99), {}


def _singles(entry, count):
    return driving.singles(entry, count), {}


def _crowd(entry, count):
    return driving.as_applications(entry, 2 * count, producers=32)


def _far_applications(entry, count):
    return driving.as_applications(entry, count // 2)


class Row(NamedTuple):
    title: str
    # The field of `Contestant` that has its count of tasks.
    load: str
    # Returns the figure, and the CPU for a task by stage.
    measure: Callable
    peer: str = "PgQueuer"
    # Milliseconds added to each round trip to Postgres.
    distance: int = 0


_APPLICATIONS = "As applications do{}, tasks/s"
_LATENCY = "Idle latency p50{}, ms"
ROWS = {
    "latency": Row(_LATENCY.format(""), "paced", _latency),
    "lateness": Row("Lateness p99, ms", "paced", _lateness),
    "applications": Row(_APPLICATIONS.format(""), "applications", driving.as_applications),
    "applications-32": Row(_APPLICATIONS.format(", 32 producers"), "applications", _crowd),
    "lifecycle": Row("Batches, tasks/s", "batches", driving.lifecycle, "graphile-worker"),
    "singles": Row("One-task calls/s", "singles", _singles),
}
for ms in (1, 5):
    away = f", Postgres {ms} ms away"
    ROWS[f"latency-{ms}ms"] = Row(_LATENCY.format(away), "paced", _latency, distance=ms)
    ROWS[f"applications-{ms}ms"] = Row(
        _APPLICATIONS.format(away), "applications", _far_applications, distance=ms
    )


def race(stage, runs=3, only="", rows="", charts=False):
    """Against the peers. --only takes parts of contestants' names, and --rows names of rows."""
    names = [name for name in CONTESTANTS if any(part in name for part in only.split(","))]
    if unknown := set(rows.split(",")) - {*ROWS, ""}:
        sys.exit(f"there is no row {min(unknown)!r}; the rows are {', '.join(ROWS)}")
    chosen = {key: row for key, row in ROWS.items() if not rows or key in rows.split(",")}
    figures = {key: defaultdict(list) for key in chosen}
    costs = defaultdict(lambda: defaultdict(list))
    for _ in range(runs):
        for distance in sorted({row.distance for row in chosen.values()}):
            for name in names:
                for key, figure, cpu in _measure(stage, name, distance, chosen):
                    figures[key][name].append(figure)
                    for role, cost in cpu.items():
                        costs[key, name][role].append(cost)
    _print(figures, costs)
    for key in {"applications", "lifecycle", "lateness"} & chosen.keys() if charts else ():
        (ROOT / f"docs/{key}.svg").write_text(draw_bars(ROWS[key].title, figures[key]))


def _measure(stage, name, distance, rows):
    """On a new database. Yields each row's name, its figure, and the CPU for a task by stage."""
    contestant = CONTESTANTS[name]
    counts = {
        key: count
        for key, row in rows.items()
        if row.distance == distance and (count := getattr(contestant, row.load))
    }
    # Only those that run as applications do are also measured at a distance.
    if counts and (contestant.applications or not distance):
        with _entered(stage, contestant, distance) as entry:
            for key, count in counts.items():
                yield key, *rows[key].measure(entry, count)


@contextmanager
def _entered(stage, contestant, distance):
    with stage.database() as url:
        if not distance:
            with contestant.enter(stage, url) as entry:
                yield entry
            return
        with at_a_distance(url, distance) as proxy, contestant.enter(stage, proxy.url) as entry:
            entry.servers["proxy"] = [proxy.pid]
            yield entry


def spread(values, digits=1):
    """The median, then the least and the most."""
    if not values:
        return ""
    form = "{:,.0f}" if median(values) >= 100 else f"{{:.{digits}f}}"
    middle, least, most = (form.format(each(values)) for each in (median, min, max))
    return middle if len(values) == 1 else f"{middle} ({least} to {most})"


def describe_cpu(costs):
    return ", ".join(f"{role} {median(values):.0f}" for role, values in costs.items())


def _print(figures, costs):
    print("| Measure | Contestant | Figure | Ratio to the peer | CPU for a task, µs | In all |")
    print("|---" * 6 + "|")
    for key, by_name in figures.items():
        row = ROWS[key]
        for name, measured in by_name.items():
            ratio = ""
            if name != row.peer and row.peer in by_name:
                # Each run's own ratio, since the machine's speed drifts from run to run.
                ratios = [ours / its for ours, its in zip(measured, by_name[row.peer], strict=True)]
                ratio = f"{spread(ratios, digits=2)} of {row.peer}"
            cpu = costs[key, name]
            total = f"{sum(map(median, cpu.values())):.0f}" if cpu else ""
            cells = [row.title, name, spread(measured), ratio, describe_cpu(cpu), total]
            print(f"| {' | '.join(cells)} |")
