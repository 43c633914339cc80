"""Tasks that have passed validation, ready to be sent to their shards."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from shardq import limits
from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import EnqueueRequest, EnqueueStreamRequest
from shardq_cluster.errors import Invalid
from shardq_cluster.format.identity import group_length_of, identities_of
from shardq_cluster.format.times import LAST_INSTANT, SECOND, wall_clock
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.v1.link_pb2 import Request
from shardq_router.requests.columns import BulkTasks, bulk_tasks
from shardq_router.requests.validate import (
    check_count,
    check_options,
    check_queue,
    check_size,
    check_task,
)


class Batch:
    def __init__(
        self,
        tasks: Sequence[NewTask],
        max_payloads: MaxPayloads,
        *,
        allow_partial: bool = False,
        field: str = "tasks",
    ) -> None:
        """`field` is what the request calls these tasks."""
        check_count(len(tasks), f"the number of {field}")
        self.allow_partial = allow_partial
        self.tasks: list[NewTask] = []
        self.identities: list[bytes] = []
        self.sizes: list[int] = []
        # Keys, by index among the valid tasks; and mistakes, by index in the request.
        self.generated: dict[int, str] = {}
        self.rejected: dict[int, Invalid] = {}
        uses: dict[tuple[str, ...], int] = {}
        for index, task in enumerate(tasks):
            if task.request_id and len(tasks) > 1:
                # Of tasks that share their names and an id, the later ones are no repeats.
                names = task.request_id, task.queue, task.group, task.key
                uses[names] = use = uses.get(names, 0) + 1
                if use > 1:
                    task.request_id = new_key(f"{use} {task.request_id}")
            if keyless := not task.key:
                task.key = new_key(task.request_id)
            size = task.ByteSize()
            try:
                identity = check_task(task, size)
                if size > max_payloads.least:
                    max_payloads.check(len(task.payload), task.queue)
            except Invalid as invalid:
                if not allow_partial:
                    raise invalid.within(field, index) from None
                # Its traceback would keep the request alive.
                self.rejected[index] = invalid.with_traceback(None)
                continue
            if keyless:
                self.generated[len(self.tasks)] = task.key
            self.identities.append(identity)
            self.tasks.append(task)
            self.sizes.append(size)

    def names(self) -> set[bytes]:
        """Batches that share one of these must apply in order."""
        return {name[: group_length_of(name) or None] for name in self.identities}

    def request_for(self, indexes: Sequence[int]) -> Request:
        request = Request()
        request.enqueue.tasks.extend(map(self.tasks.__getitem__, indexes))
        return request


class _BulkBatch(Batch):
    """Ungrouped tasks that differ only in their columns. The rest is checked once."""

    def __init__(self, bulk: BulkTasks, max_payloads: MaxPayloads, *, allow_partial: bool) -> None:
        super().__init__([], max_payloads, allow_partial=allow_partial)
        self._shared_fields, payloads, keys, tenants, request_ids, headers, times = bulk
        if request_ids and len(set(keys)) < len(payloads):
            raise Invalid("a key is missing, or comes twice")
        if not keys:
            self.generated = {index: new_key() for index in range(len(payloads))}
            keys = [key.encode() for key in self.generated.values()]
        shared = self._shared_fields.ByteSize()
        check_options(self._shared_fields, shared)
        check_queue(self._shared_fields.queue)
        most_headers = max(map(len, headers), default=0)
        check_size(most_headers, "headers", limits.MAX_HEADER_BYTES)
        max_payloads.check(max(map(len, payloads)), self._shared_fields.queue)
        check_size(max(map(len, keys)), "key", limits.MAX_KEY_BYTES)
        check_size(max(map(len, tenants), default=0), "tenant", limits.MAX_TENANT_BYTES)
        check_size(max(map(len, request_ids), default=0), "request_id", limits.MAX_KEY_BYTES)
        if b"\0" in b"".join([*keys, *tenants, *request_ids]):
            raise Invalid("a key, a tenant or a request id has a NUL")
        pairs = zip(keys, payloads, strict=True)
        self.sizes = [len(key) + len(payload) + shared + most_headers for key, payload in pairs]
        self.identities = identities_of(self._shared_fields.queue, keys)
        self._columns: dict[str, Sequence[bytes | int]] = {
            "payloads": payloads,
            "tenants": tenants,
            "request_ids": request_ids,
            "headers": headers,
            "times": _as_micros(times) if times else [],
        }

    def names(self) -> set[bytes]:
        return set(self.identities)

    def request_for(self, indexes: Sequence[int]) -> Request:
        request = Request()
        request.enqueue.tasks.append(self._shared_fields)
        for name, column in self._columns.items():
            if column:
                getattr(request.enqueue, name).extend([column[index] for index in indexes])
        return request


def _as_micros(times: Sequence[Timestamp | Duration]) -> list[int]:
    """Only for values that are valid both as due times and as delays."""
    seconds, nanos = [each.seconds for each in times], [each.nanos for each in times]
    latest = (LAST_INSTANT - wall_clock()) // SECOND
    if min(seconds) < 0 or max(seconds) >= latest or min(nanos) < 0 or max(nanos) >= 10**9:
        raise Invalid("a time is unusual")
    return [whole * SECOND - (-part // 1000) for whole, part in zip(seconds, nanos, strict=True)]


def batch_of(request: EnqueueRequest | EnqueueStreamRequest, max_payloads: MaxPayloads) -> Batch:
    tasks = request.tasks
    check_count(len(tasks), "the number of tasks")
    bulk = bulk_tasks(request)
    if bulk and not bulk.shared_fields.group:
        # If any is invalid, going through them one by one says which.
        with suppress(Invalid):
            return _BulkBatch(bulk, max_payloads, allow_partial=request.allow_partial)
    return Batch(tasks, max_payloads, allow_partial=request.allow_partial)


def new_key(request_id: str = "") -> str:
    """A repeat of the request gets the same."""
    return sha256(request_id.encode()).hexdigest()[:32] if request_id else secrets.token_hex(16)
