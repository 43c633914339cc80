"""From 2 shards to 3, to 5 and back to 2, under load, with one router left on the first file."""

import shutil
from collections import Counter

import psycopg

from shardq_cluster.format.identity import SLOT_COUNT
from tests.broker.features.moves.traffic import Traffic
from tests.support.stubs import seconds
from tests.support.waiting import eventually

YEAR = seconds(365 * 86_400)
MOST_OF_SHARE = 1.15
COUNT_FUTURE = "SELECT count(*) FROM tasks WHERE queue = 'future'"


def start_with_an_old_router(cluster):
    old_file = shutil.copy(cluster.config, cluster.folder / "old.toml")
    cluster.add_router(old_file)
    return cluster.start()


def stored(cluster, shard, statement):
    with psycopg.connect(cluster.dsn) as connection:
        connection.execute(f"SET search_path = shardq_{cluster.name}_{shard}")
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def placement(cluster):
    """Each slot's owner and epoch, as the databases have them."""
    owned = "SELECT number, epoch FROM slots JOIN shard ON owner = shard_name"
    claims = [
        (slot, (shard, epoch))
        for shard in cluster.shards
        for slot, epoch in stored(cluster, shard, owned)
    ]
    assert sorted(slot for slot, _ in claims) == list(range(SLOT_COUNT))
    return dict(claims)


def grow(cluster, names):
    for broker in [cluster.add_shard(name) for name in names]:
        broker.start()


def drain(cluster, names):
    cluster.set_weights(**dict.fromkeys(names, 0))


def remove(cluster, names):
    for name in names:
        eventually(lambda name=name: cluster.api.shard(name).removable)
        assert stored(cluster, name, "SELECT count(*) FROM tasks") == [(0,)]
    for name in names:
        assert cluster.brokers[name].stop() == 0
        del cluster.shards[name]
    cluster.write_config()


def check_balance(cluster, future_tasks):
    """Returns the fullest shard's multiple of its share."""
    names = [name for name, shard in cluster.shards.items() if shard["weight"]]
    tasks = [stored(cluster, name, COUNT_FUTURE)[0][0] for name in names]
    assert sum(tasks) == future_tasks
    for router in 0, 1:
        assert cluster.through(router).stats("future").pending == future_tasks
    slots = Counter(owner for owner, _ in placement(cluster).values())
    fullest = len(names) * max(max(tasks) / future_tasks, max(slots.values()) / SLOT_COUNT)
    assert fullest <= MOST_OF_SHARE
    return fullest


def travel(cluster, future_tasks, report=lambda line: None):
    old_router = cluster.through(1)
    keys = cluster.api.fill("future", future_tasks, delay=YEAR, payload=bytes(256))
    sample = {key: old_router.get("future", key) for key in keys[:: future_tasks // 50]}
    with Traffic([cluster.api, old_router], "live") as traffic:
        # The first two shards go, so the old file ends up naming none that matter.
        for change, names in (grow, "c"), (grow, "de"), (drain, "abc"):
            before = placement(cluster)
            change(cluster, names)
            cluster.wait_until_ready(300)
            after = placement(cluster)
            moved = [slot for slot in after if after[slot] != before[slot]]
            # Only slots of the shards that came or went have changed at all.
            assert {(after if change is grow else before)[slot][0] for slot in moved} == set(names)
            fullest = check_balance(cluster, future_tasks)
            report(f"{change.__name__} {names}: {len(moved)} slots moved, fullest {fullest:.2f}")
        remove(cluster, "abc")
        assert {key: old_router.get("future", key) for key in sample} == sample
    traffic.check()
    assert sorted(task.key for task in old_router.list_tasks(queue="future")) == sorted(keys)
    report(f"{len(traffic.enqueued)} live tasks, each delivered once; no call failed")
