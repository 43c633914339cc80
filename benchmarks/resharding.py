"""Resharding and takeovers at full size, on a private Postgres."""

import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, quantiles

import click

from shardq_cli.local.postgres import PrivatePostgres
from tests.broker.features.moves import journey
from tests.broker.features.moves.traffic import Traffic
from tests.broker.process.takeover import serving_again, with_standby
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

TAKEOVERS = 5


@contextmanager
def new_cluster(**shape):
    with (
        tempfile.TemporaryDirectory() as folder,
        PrivatePostgres(Path(folder) / "postgres") as postgres,
        closing(Cluster(Path(folder), postgres.dsn, **shape)) as cluster,
    ):
        yield cluster
        assert not cluster.tracebacks()


@click.group(invoke_without_command=True)
@click.pass_context
def main(context):
    """Without a command: 2, 3, 5 and 2 shards under load, with 200,000 future tasks and one
    router on the first file. Fails if anything is lost, doubled, refused or out of balance."""
    if not context.invoked_subcommand:
        with new_cluster() as cluster:
            journey.travel(journey.start_with_an_old_router(cluster), 200_000, click.echo)


@main.command()
def timing():
    """Time a move and takeovers. Needs an otherwise idle machine."""
    time_a_move()
    time_takeovers()


def time_a_move():
    with new_cluster() as cluster:
        api = cluster.start().api
        api.fill("future", 100_000, delay=journey.YEAR, payload=bytes(256))
        cluster.add_shard("c").start()
        with Traffic([api], "live", batch=1, pause=0.005) as traffic:
            eventually(lambda: api.shard("c").serving)
            began, skipped = time.monotonic(), len(traffic.latencies)
            cluster.wait_until_ready(300)
            took, latencies = time.monotonic() - began, traffic.latencies[skipped:]
        traffic.check()
        [(moved,)] = journey.stored(cluster, "c", journey.COUNT_FUTURE)
    click.echo(f"Moved {moved:,} of 100,000 tasks in {took:.1f} s.")
    click.echo(
        f"Meanwhile {len(latencies):,} enqueues: p50 {1000 * median(latencies):.1f} ms, "
        f"p99 {1000 * quantiles(latencies, n=100)[98]:.1f} ms, most {1000 * max(latencies):.0f} ms."
    )


def time_takeovers():
    """From the fault until a new task has been accepted, delivered and completed."""
    with new_cluster(shards=1, standbys=1) as cluster:
        cluster.start().api.fill("future", 100_000, delay=journey.YEAR, payload=bytes(256))
        for fault, remedy in ("kill", "start"), ("freeze", "thaw"):
            times = []
            for number in range(TAKEOVERS):
                leader, _ = with_standby(cluster, "a")
                began = time.monotonic()
                getattr(leader, fault)()
                serving_again(cluster.api, "live", f"{fault}{number}")
                times.append(time.monotonic() - began)
                getattr(leader, remedy)()
            click.echo(
                f"Takeover after a {fault}: median {median(times):.2f} s, most {max(times):.2f} s."
            )


if __name__ == "__main__":
    main()
