"""What it costs to keep queues' history.

The test clock makes minutes pass quickly. A step of two minutes is not recorded, which gives
the same cluster, under the same steps, without the history's work.
"""

import threading
import time
from contextlib import contextmanager

import psycopg

from benchmarks.driving import lifecycle
from benchmarks.features import compare
from benchmarks.scale import forgetful
from benchmarks.stage import cpu_seconds
from shardq.v1.task_pb2 import NewTask
from shardq_cluster.config.switches import TEST_CLOCK_VARIABLE
from tests.support.stubs import seconds

SECONDS_A_MINUTE = 3


def step(api, minutes):
    now = api.call("AdvanceClock").time
    past_the_minute = now.seconds % 60 + now.nanos / 1e9
    api.call("AdvanceClock", duration=seconds(60 * minutes + 0.1 - past_the_minute))


@contextmanager
def stepping(api, minutes):
    done = threading.Event()

    def keep_stepping():
        step(api, minutes)
        while not done.wait(SECONDS_A_MINUTE):
            step(api, minutes)

    thread = threading.Thread(target=keep_stepping)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def history(stage, count=3500, tasks=300_000, runs=3):
    """Thousands of queues whose figures all change each minute, and a minute every 3 s.

    There must be enough tasks for a run to span a few such minutes.
    """
    names = [f"late{number}" for number in range(count)]
    with stage.cluster(shards=2, env={TEST_CLOCK_VARIABLE: "1"}) as cluster:
        api, entry = cluster.api, forgetful(stage, cluster, lease=seconds(86_400))
        # These keys put a part of every queue on each shard.
        for key in range(6):
            api.enqueue_all([NewTask(queue=name, key=str(key)) for name in names])

        def recorded():
            minutes = api.call("GetQueueHistory", queues=names[:1], span=seconds(86_400)).minutes
            return sum(minute.known for minute in minutes)

        def cpu_of_a_step(minutes):
            before = cpu_seconds(cluster.brokers["a"].pid)
            for _ in range(3):
                step(api, minutes)
                time.sleep(SECONDS_A_MINUTE)
            return (cpu_seconds(cluster.brokers["a"].pid) - before) / 3

        def speed_while(minutes):
            with stepping(api, minutes):
                return lifecycle(entry, tasks)[0]

        without, with_it = cpu_of_a_step(2), cpu_of_a_step(1)
        assert recorded() >= 2, "the minutes were not recorded"
        spent = with_it - without
        print(f"A minute of {count:,} queues: {spent * 1000:.0f} ms of a broker, {spent / 60:.2%}")
        label = f"Recording {60 // SECONDS_A_MINUTE} times as often"
        compare(label, lambda: speed_while(2), lambda: speed_while(1), runs)
        with psycopg.connect(cluster.dsn) as connection:
            stored = f"SELECT sum(length(entries)) FROM shardq_{cluster.name}_a.history"
            [size] = connection.execute(stored).fetchone()
        print(f"{recorded()} minutes at {size / recorded() / count:.0f} bytes for each queue")
