"""Appending and reading on the engine's harness."""

import json

from shardq.v1 import task_pb2 as pb
from shardq.v1.task_service_pb2 import ReadOutputResponse
from shardq_broker.features.output.job import OutputEraser
from shardq_cluster.format.identity import identity_of
from shardq_cluster.format.records import OUTPUT_CHUNKS, OUTPUT_REMAINS, OUTPUTS
from shardq_cluster.link.outcomes import OUT_OF_ORDER, OUTPUT_FULL
from shardq_cluster.v1.link_pb2 import Request
from tests.broker.harness import short_name
from tests.broker.jobs import Alone
from tests.broker.requests import QUEUE

_REFUSALS = {OUT_OF_ORDER: "OUT_OF_ORDER", OUTPUT_FULL: "FULL"}


def appending(task, *values, offset=0):
    append = {"offset": offset, "values": [json.dumps(value).encode() for value in values]}
    return Request(subjects=[bytes.fromhex(task.lease_token)], append_output={"appends": [append]})


def append(shard, task, *values, offset=0):
    [outcome] = shard.ask(appending(task, *values, offset=offset)).outcomes
    return _REFUSALS.get(outcome) or short_name(pb.SettleOutcome, outcome)


def reading(key="k", queue=QUEUE, **place):
    return Request(subjects=[identity_of(queue, "", key)], read_output=place)


def going_on(page, **more):
    """The place of the reader that has got this page."""
    return {"after": page.next_after, "output_id": int(page.output_id, 16), "follows": True, **more}


def page_in(reply):
    return ReadOutputResponse.FromString(reply.record)


def read(shard, key="k", **place):
    return page_in(shard.ask(reading(key, **place)))


def values(page):
    return [json.loads(item.value) for item in page.items]


def tags(page):
    return [(item.number, item.attempt, item.delivery) for item in page.items]


def rows_of_output(shard):
    return sum(map(shard.stored, (OUTPUTS, OUTPUT_CHUNKS, OUTPUT_REMAINS)))


def erase_what_is_due(shard):
    due = "SELECT 1 FROM tasks WHERE queue = $1 AND ready_at <= $2::bigint"
    while shard.sql(due, OUTPUT_REMAINS, shard.now):
        Alone(shard).run_once(OutputEraser(shard.leader))
