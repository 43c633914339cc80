"""Reads a request of uniform items as a few lists, with no Python work for each item.

Requests are serialized anew first. Each item then has each field at most once, so a column that
is as long as the list has one value from every item.
"""

from typing import NamedTuple

from shardq.v1 import task_service_pb2 as api
from shardq.v1.task_pb2 import Complete, NewTask, Settlement
from shardq_cluster.v1.columns_pb2 import EnqueueColumns, PullColumns, SettleColumns

# Below this, going through the items costs no more.
_FEWEST = 4
_BARE_COMPLETE = Settlement(complete=Complete()).SerializeToString()


class BulkTasks(NamedTuple):
    # What the tasks share: all but key, payload and tenant.
    shared_fields: NewTask
    # Empty if no task has one.
    keys: list[bytes]
    payloads: list[bytes]
    # Empty if no task has one.
    tenants: list[bytes]


def bulk_tasks(request: api.EnqueueRequest | api.EnqueueStreamRequest) -> BulkTasks | None:
    count = len(request.tasks)
    if count < _FEWEST or (
        shared_fields := _shared_fields_of(request.tasks[0])
    ) != _shared_fields_of(request.tasks[-1]):
        return None
    columns = EnqueueColumns.FromString(request.SerializeToString()).tasks
    keys, payloads = columns.keys[:], columns.payloads[:] or [b""] * count
    tenants = columns.tenants[:]
    for name in ("keys", "payloads", "tenants"):
        columns.ClearField(name)
    shared = shared_fields.SerializeToString()
    # The queue comes first in each task, and so marks where the last one ended.
    if (
        not shared_fields.queue
        or not {len(keys), len(tenants)} <= {0, count}
        or len(payloads) != count
    ):
        return None
    rest = columns.SerializeToString()
    identical = len(rest) == len(shared) * count and rest == shared * count
    return BulkTasks(shared_fields, keys, payloads, tenants) if identical else None


def _shared_fields_of(task: NewTask) -> NewTask:
    shared_fields = NewTask()
    shared_fields.CopyFrom(task)
    shared_fields.key, shared_fields.payload, shared_fields.tenant = "", b"", ""
    return shared_fields


def bare_completions(request: api.SettleRequest | api.PullRequest) -> list[str] | None:
    """The lease tokens, if every settlement is a `complete` that carries nothing."""
    data, count = request.SerializeToString(), len(request.settlements)
    kind = PullColumns if isinstance(request, api.PullRequest) else SettleColumns
    columns = kind.FromString(data).settlements
    tokens = columns.lease_tokens[:]
    columns.ClearField("lease_tokens")
    bare = len(tokens) == count and columns.SerializeToString() == _BARE_COMPLETE * count
    return tokens if bare else None
