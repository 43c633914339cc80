"""Output through outages, moves and erasures."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

import shardq
from tests.router.http.client import Http
from tests.router.http.test_output import events_of
from tests.support.waiting import eventually

KEYS = [f"k{number}" for number in range(8)]
MOST_ITEMS = 20_000


def rows_containing(cluster, text):
    """In any row of any shard."""
    with psycopg.connect(cluster.dsn) as connection:
        count = "SELECT count(*) FROM {} WHERE position(%s IN payload) > 0"
        tables = [f"shardq_{cluster.name}_{shard}.tasks" for shard in cluster.shards]
        return sum(connection.execute(count.format(it), [text]).fetchone()[0] for it in tables)


@pytest.mark.slow
def test_readers_get_every_item_once_through_a_failover_a_move_and_a_routers_death(make_cluster):
    cluster = make_cluster(shards=2, routers=2)
    client, stop = shardq.Client(cluster.target), threading.Event()
    client.update_queue("q", retention=0)
    worker, emitted, seen = shardq.Worker(client), {}, {key: [] for key in [*KEYS, "events"]}

    @worker.handler("q", concurrency=len(KEYS))
    def count(task):
        for number in range(MOST_ITEMS):
            task.emit(number)
            emitted[task.key] = number + 1
            if stop.wait(0.02):
                return

    def follow(key):
        for item in client.stream_output("q", key, timeout=60):
            seen[key].append(item.value)

    def follow_events():
        path = f"/v1/queues/q/output?key={KEYS[0]}"
        with closing(Http(cluster.routers[1].http).start("GET", path)) as connection:
            for _, _, data in events_of(connection.getresponse()):
                seen["events"].append(data.get("value", data))

    def wait_for_progress():
        reached = max(emitted.values(), default=0)
        eventually(lambda: min(map(len, seen.values())) > reached, 60)

    for key in KEYS:
        client.enqueue("q", key=key)
    with client, ThreadPoolExecutor(len(KEYS) + 2) as threads:
        running = [*(threads.submit(follow, key) for key in KEYS), threads.submit(follow_events)]
        threads.submit(worker.run)
        try:
            wait_for_progress()
            for broker in cluster.brokers.values():
                broker.restart()
            wait_for_progress()
            for weights in {"a": 0, "b": 1}, {"a": 1, "b": 0}:
                cluster.set_weights(**weights)
                eventually(lambda it=weights: cluster.api.shard("a").slots == 4096 * it["a"], 60)
                wait_for_progress()
            cluster.routers[0].kill()
            wait_for_progress()
        finally:
            stop.set()
            worker.stop()
        for each in running:
            each.result()
    assert seen.pop("events") == [*range(emitted[KEYS[0]]), {"state": "TASK_STATE_DONE"}]
    assert seen == {key: list(range(emitted[key])) for key in KEYS}


@pytest.mark.slow
def test_a_shard_that_is_down_holds_back_only_its_own_tasks(make_cluster):
    cluster = make_cluster(shards=2)
    with shardq.Client(cluster.target) as client, shardq.TaskStream(client, "q") as stream:
        for key in KEYS:
            client.enqueue("q", key=key)
        tasks = []
        eventually(lambda: tasks.extend(stream.receive(len(KEYS))) or len(tasks) == len(KEYS))
        cluster.brokers["a"].kill()
        for task in tasks:
            task.emit(task.key)
            stream.settle(task)
        eventually(lambda: 0 < cluster.api.stats("q").done < len(KEYS), 30)
        cluster.brokers["a"].start()
        for key in KEYS:
            assert [item.value for item in client.stream_output("q", key, timeout=60)] == [key]


@pytest.mark.parametrize("whole", ["tenant", "queue"])
def test_an_erasure_ends_only_when_the_output_has_gone(cluster, api, queue, whole):
    with shardq.Client(cluster.target) as client:
        client.update_queue(queue, retention=0)
        for key in "gone", "running":
            client.enqueue(queue, key=key, tenant=queue)
            [task] = next(client.pull(queue))
            task.emit(f"secret of {queue}")
            client.extend([task])
            next(client.stream_output(queue, key))
            if key == "gone":
                client.settle([task])
    assert rows_containing(cluster, f"secret of {queue}".encode()) == 2
    if whole == "tenant":
        api.operate("DeleteTasks", filter={"tenant": queue})
    else:
        api.operate("DeleteQueue", name=queue)
    assert rows_containing(cluster, f"secret of {queue}".encode()) == 0
