"""Which queues receive a topic."""

from fnmatch import fnmatchcase

from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.shard import Shard
from shardq_broker.tasks.enqueue.admission import refusal
from shardq_broker.tasks.enqueue.rules import enqueue
from shardq_cluster.link.outcomes import APPLIED

_REMEMBERED_TOPICS = 10_000


def bound_queues(shard: Shard, topic: str) -> list[str]:
    if topic not in shard.routes:
        if len(shard.routes) >= _REMEMBERED_TOPICS:
            shard.routes.clear()
        shard.routes[topic] = sorted(
            name
            for name, queue in shard.queues.items()
            if any(fnmatchcase(topic, pattern) for pattern in queue.settings.queue.topics)
        )
    return shard.routes[topic]


def enqueue_copies(shard: Shard, queues: dict[bytes, str], task: NewTask, topic: str) -> int:
    """Enqueue all the copies or none. `queues` has each copy's identity and queue."""
    if shard.gated_queues:
        refusals = []
        for identity, task.queue in queues.items():
            refusals.append(refusal(shard, identity, task))
        if any(refusals):
            return min(filter(None, refusals))
    for identity, task.queue in queues.items():
        enqueue(shard, identity, task, topic)
    return APPLIED
