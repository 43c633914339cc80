"""The API's limits. Nothing that passes here can fail a shard's turn."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from google.protobuf.duration_pb2 import Duration

from shardq import limits
from shardq.v1.task_pb2 import ON_CONFLICT_REPLACE, NewTask, RunAgain
from shardq.v1.task_service_pb2 import RescheduleRequest
from shardq_cluster.errors import InvalidField, quoted
from shardq_cluster.format.identity import Named, identity_of
from shardq_cluster.format.times import LAST_INSTANT, SECOND, micros, wall_clock
from shardq_cluster.values.time_fields import check_duration
from shardq_cluster.values.time_fields import check_time as check_time

_QUEUE_NAME = re.compile(rf"[A-Za-z0-9_.:-]{{1,{limits.MAX_QUEUE_NAME_LENGTH}}}")


@lru_cache(maxsize=4096)
def check_queue(name: str, field: str = "queue") -> None:
    if not _QUEUE_NAME.fullmatch(name):
        raise InvalidField(
            field,
            f"is {quoted(name, 20)}; "
            f"must be 1 to {limits.MAX_QUEUE_NAME_LENGTH} of A-Z a-z 0-9 _ . : -",
        )


def check_queues(names: Iterable[str]) -> frozenset[str]:
    queues = frozenset(names)
    if not 0 < len(queues) <= limits.MAX_BATCH:
        raise InvalidField("queues", f"has {len(queues)} names; must have 1 to {limits.MAX_BATCH}")
    for name in queues:
        check_queue(name)
    return queues


def check_key(text: str, field: str = "key", limit: int = limits.MAX_KEY_BYTES) -> None:
    if "\0" in text:
        raise InvalidField(field, "has a NUL; any other Unicode is allowed")
    if len(text) > limit // 4:
        check_size(len(text.encode()), field, limit)


def check_tenant(text: str, field: str = "tenant") -> None:
    check_key(text, field, limits.MAX_TENANT_BYTES)


def check_size(size: int, field: str, limit: int = limits.MAX_PAYLOAD_BYTES) -> None:
    if size > limit:
        unit = {1 << 20: " (1 MiB)", 2 << 20: " (2 MiB)", 16 << 10: " (16 KiB)"}.get(limit, "")
        raise InvalidField(field, f"is {size} bytes, over the limit of {limit}{unit}")


def check_count(count: int, field: str, least: int = 0, most: int = limits.MAX_BATCH) -> None:
    if not least <= count <= most:
        raise InvalidField(field, f"is {count}; the limit is {least} to {most}")


def check_enum(value: int, field: str, enum: Any) -> None:
    if value not in enum.values():
        raise InvalidField(field, f"is {value}, which is not a {enum.DESCRIPTOR.name}")


def check_headers(headers: Mapping[str, str]) -> None:
    # An empty name counts as a byte, as each entry takes room.
    size = sum((len(name.encode()) or 1) + len(value.encode()) for name, value in headers.items())
    check_size(size, "headers", limits.MAX_HEADER_BYTES)


def check_delay(delay: Duration, field: str) -> None:
    if micros(delay) > LAST_INSTANT - wall_clock():
        raise InvalidField(field, "ends after the year 9999")
    check_duration(delay, field)


def check_when(request: NewTask | RunAgain | RescheduleRequest) -> None:
    when = request.WhichOneof("when")
    if when == "due_time":
        check_time(request.due_time, when)
    elif when:
        check_delay(request.delay, when)


def lease_length(lease: Duration) -> int:
    """0 if none was named."""
    length = micros(lease)
    if not 0 <= length <= limits.MAX_LEASE_SECONDS * SECOND:
        raise InvalidField("lease", f"is {length / SECOND:g} s; the limit is 0 to 24 h")
    check_duration(lease, "lease")
    return length


def cut_error(text: str, limit: int = limits.MAX_ERROR_BYTES) -> str:
    return text.encode()[:limit].decode(errors="ignore")


def check_task(task: NewTask, size: int) -> bytes:
    """Returns its identity. `size` is its encoded size, which spares small tasks some checks."""
    check_options(task, size)
    return check_ref(task)


def check_options(task: NewTask, size: int) -> None:
    """All but its names, and its payload, whose limit is its queue's."""
    if size > limits.MAX_HEADER_BYTES:
        check_headers(task.headers)
    check_when(task)
    if task.tenant:
        check_tenant(task.tenant)
    if task.request_id:
        check_key(task.request_id, "request_id")
    if not -limits.MAX_PRIORITY <= task.priority <= limits.MAX_PRIORITY:
        check_count(task.priority, "priority", -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
    if not 0 <= task.on_conflict <= ON_CONFLICT_REPLACE:
        raise InvalidField("on_conflict", f"is {task.on_conflict}, which is not an OnConflict")
    if task.max_attempts < 0:
        raise InvalidField("max_attempts", f"is {task.max_attempts}; must be 0 (for ever) or more")
    if task.HasField("expire_time"):
        check_time(task.expire_time, "expire_time")


def check_ref(ref: Named) -> bytes:
    """Returns the identity that it names."""
    queue, group, key = ref.queue, ref.group, ref.key
    check_queue(queue)
    if not key:
        raise InvalidField("key", "is required")
    check_key(key)
    if group:
        check_key(group, "group")
    return identity_of(queue, group, key)


def request_id_of(request: Any) -> str:
    request_id: str = request.request_id
    check_key(request_id, "request_id")
    return request_id
