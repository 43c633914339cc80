"""How long a shard is down when it is upgraded from the release, with a standby watching."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import click
import grpc

from benchmarks.stage import Stage
from shardq_broker.store.schema import MIGRATIONS
from tests.support import release
from tests.support.cluster import Cluster
from tests.support.postgres import query
from tests.support.waiting import eventually

LONGEST_OUTAGE_SECONDS = 60
_BATCH = 50_000


@click.command()
@click.option("--rows", type=click.IntRange(1), default=10_000_000, show_default=True)
def main(rows):
    """Fill one shard through the release, then stop its broker beside two upgraded standbys. One
    migrates, and the other must not take it for frozen. Fails if the shard is down for a minute."""
    with Stage() as stage:
        folder = Path(tempfile.mkdtemp(dir=stage.folder))
        with closing(Cluster(folder, stage.postgres.dsn, shards=1, standbys=2)) as cluster:
            api = release.start_released(cluster).api
            _fill(api, rows)
            schema = f"shardq_{cluster.name}_a"
            [(size,)] = query(stage.postgres, f"SELECT pg_total_relation_size('{schema}.tasks')")
            click.echo(f"{rows:,} rows in {size / 2**20:,.0f} MiB")
            outage = _upgrade(cluster)
            version = query(stage.postgres, f"SELECT schema_version FROM {schema}.shard")
            evictions = sum(node.output().count("gone silent") for node in cluster.nodes)
            click.echo(f"Down for {outage:.2f} s, with {evictions} evictions")
            assert version == [(len(MIGRATIONS),)]
            assert api.stats("future").pending == rows
            assert not cluster.tracebacks()
            assert outage < LONGEST_OUTAGE_SECONDS and not evictions


def _fill(api, rows):
    def fill_from(start):
        count = min(_BATCH, rows - start)
        api.fill("future", count, f"{start}-", delay={"seconds": 86_400}, payload=bytes(100))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill_from, range(0, rows, _BATCH)))


def _upgrade(cluster):
    """Seconds from the old broker's SIGTERM to the first enqueue that its successor answers."""
    leader = cluster.leader("a")
    for standby in {cluster.brokers["a"], *cluster.standbys["a"]} - {leader}:
        release.upgrade(standby)
        eventually(lambda standby=standby: "Standing by" in "".join(standby.child.output()))

    def is_serving():
        with suppress(grpc.RpcError):
            return cluster.api.enqueue("probe", "after")

    began = time.monotonic()
    leader.stop()
    eventually(is_serving, 30 * LONGEST_OUTAGE_SECONDS)
    return time.monotonic() - began


if __name__ == "__main__":
    main()
