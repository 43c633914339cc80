"""Aiming at one shard of a cluster."""

from contextlib import contextmanager
from itertools import count, islice

import psycopg

from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from tests.support.waiting import eventually


def names_on(cluster, shard, number=1, prefix="k"):
    """Keys that the shard owns, or queues whose settings it owns."""
    owners = wanted_owners({name: each["weight"] for name, each in cluster.shards.items()})
    names = (f"{prefix}{index}" for index in count())
    return list(islice((name for name in names if owners[slot_for(name)] == shard), number))


@contextmanager
def held_up(cluster, shard):
    """The shard's broker lives, but can touch no task. Gives a way to wait until it tries."""
    table = f"shardq_{cluster.name}_{shard}.tasks"
    waiting = """SELECT 1 FROM pg_locks
        WHERE relation = %s::regclass AND NOT granted"""
    with psycopg.connect(cluster.dsn) as connection:
        connection.execute(f"LOCK TABLE {table}")
        yield lambda: eventually(lambda: connection.execute(waiting, [table]).fetchall())
