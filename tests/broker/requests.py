"""The link's requests, as a router builds them."""

from shardq.limits import MAX_RESPONSE_BYTES
from shardq.v1.admin_service_pb2 import Queue
from shardq.v1.task_pb2 import NewTask
from shardq_broker.core.rows import DEMOTED
from shardq_cluster.format.identity import identity_of
from shardq_cluster.format.records import home_of
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import Request

QUEUE = "q"


def new_task(key="k", queue=QUEUE, mode="KEEP", **fields):
    return NewTask(queue=queue, key=key, on_conflict=f"ON_CONFLICT_{mode}", **fields)


def enqueue(*tasks):
    subjects = [identity_of(task.queue, task.group, task.key) for task in tasks]
    return Request(subjects=subjects, enqueue={"tasks": tasks})


def settle(*settlements):
    subjects = [bytes.fromhex(each.lease_token) for each in settlements]
    return Request(subjects=subjects, settle={"settlements": settlements})


def want(queue=QUEUE):
    return Request(want={"add": [queue]})


def unwant(queue=QUEUE):
    return Request(want={"remove": [queue]})


def take(count=1, queue=QUEUE, rank=DEMOTED - 1, lease=0, **terms):
    """`lease` is in seconds."""
    terms = {"max_bytes": MAX_RESPONSE_BYTES, "at_least_one": True, **terms}
    return Request(
        take={"queue": queue, "rank": rank, "count": count, "lease": lease * SECOND, **terms}
    )


def configure(queue=QUEUE, **settings):
    return Request(subjects=[home_of(queue)], update_queue={"queue": Queue(name=queue, **settings)})


def _on_task(operation):
    def build(key="k", queue=QUEUE, group="", **fields):
        return Request(subjects=[identity_of(queue, group, key)], **{operation: fields})

    return build


get, reschedule, cancel, signal, wait = map(
    _on_task, ["get", "reschedule", "cancel", "signal", "wait"]
)
