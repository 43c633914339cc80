"""The bulk paths have the effect of the general rules, applied to each task in turn."""

from dataclasses import astuple
from random import Random

import pytest

from shardq.v1.task_pb2 import NewTask, Settlement
from shardq_broker.tasks.enqueue import commands as enqueueing
from shardq_broker.tasks.settle import commands as settling
from shardq_cluster.format.times import micros
from tests.broker import requests
from tests.broker.requests import QUEUE
from tests.support.stubs import seconds

TERMS = [
    {},
    {},
    {"priority": 4, "headers": {"a": "b"}},
    {"delay": seconds(5), "max_attempts": 3},
    {"expire_time": {"seconds": 1_900_000_020}},
    {"mode": "REPLACE"},
    {"mode": "COALESCE"},
    {"mode": "ENSURE", "queue": "other"},
]


def in_bulk(request):
    """As a router sends alike tasks, or bare completions."""
    if tasks := request.enqueue.tasks:
        columns = request.enqueue
        columns.payloads.extend([task.payload for task in tasks])
        columns.headers.extend(NewTask(headers=task.headers).SerializeToString() for task in tasks)
        if when := tasks[0].WhichOneof("when"):
            columns.times.extend(micros(getattr(task, when)) for task in tasks)
            getattr(tasks[0], when).Clear()
        del tasks[1:]
        for name in ("key", "payload", "headers"):
            tasks[0].ClearField(name)
    else:
        del request.settle.settlements[:]
    return request


def vary(tasks, random, now):
    """Gives the tasks headers, and perhaps times, of their own: past, near and far."""
    when = random.choice([None, "delay", "due_time"])
    for task in tasks:
        if random.random() < 0.5:
            task.headers.clear()
            task.headers["é"] = "x" * random.choice([0, 200, 3000])
        ahead = random.choice([0, 1, 2_500_000, 9_000_000, 20_000_000])
        if when == "delay":
            task.delay.FromMicroseconds(ahead)
        elif when:
            task.due_time.FromMicroseconds(max(now + ahead - 1_000_000, 0))


def history(shard, seed, shape):
    random, seen, held = Random(seed), [], []
    shard.reset()
    shard.configure(retention=seconds(seed % 2 * 30), lease=seconds(10))
    for _ in range(25):
        keys = [f"k{random.randrange(150)}" for _ in range(random.randint(1, 6))]
        terms = random.choice(TERMS)
        tasks = [
            requests.new_task(key, payload=random.randbytes(random.choice([0, 9, 9000])), **terms)
            for key in keys
        ]
        vary(tasks, random, shard.memory.now)
        asked = [shape(requests.enqueue(*tasks))]
        if some := random.sample(held, random.randint(0, len(held))):
            completions = [Settlement(lease_token=task.lease_token, complete={}) for task in some]
            asked.append(shape(requests.settle(*completions)))
            held = [task for task in held if task not in some or random.random() < 0.1]
        random.shuffle(asked)
        seen += [reply.outcomes for reply in shard.turn(*asked)]
        shard.advance(random.choice([0, 0, 1, 6]))
        if random.random() < 0.1:
            shard.restart()
        held += shard.take(random.randint(0, 8), queue=random.choice([QUEUE, QUEUE, "other"]))
        totals = [astuple(queue.totals) for _, queue in sorted(shard.memory.queues.items())]
        seen += [list(held), shard.stats(), totals, shard.sql("SELECT * FROM tasks ORDER BY id")]
    return seen


@pytest.mark.parametrize("seed", range(8))
def test_a_history_in_bulk_equals_the_same_one_task_at_a_time(shard, monkeypatch, seed):
    taken = set()

    def watch(module, name):
        def watched(*arguments):
            taken.add((name, applied := bulk_path(*arguments)))
            return applied

        bulk_path = getattr(module, name)
        monkeypatch.setattr(module, name, watched)

    watch(enqueueing, "create_all")
    watch(settling, "complete_all")
    one_at_a_time = history(shard, seed, lambda request: request)
    assert not taken
    assert history(shard, seed, in_bulk) == one_at_a_time
    assert len(taken) == 4, "each path must be both taken and declined"


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16_383, 16_384, 1 << 20])
@pytest.mark.parametrize("group", ["", "g" * 200])
def test_a_delivery_says_what_get_says(shard, size, group):
    terms = {"headers": {"é": "😀"}, "priority": 2, "max_attempts": 7, "group": group}
    task = shard.start("é" * 100, payload=bytes(size), **terms)
    assert shard.settle(task, "extend") == "APPLIED"
    task.ClearField("lease_token")
    assert task == shard.get(task.key, group=group)
