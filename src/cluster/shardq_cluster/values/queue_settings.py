"""Queue settings: their defaults, their rules, and how an update applies."""

import re
from copy import deepcopy
from functools import cache, reduce
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from shardq.limits import LARGEST_PAYLOAD_BYTES, MAX_LEASE_SECONDS, MAX_PAYLOAD_BYTES
from shardq.protocol.durations import exact_span
from shardq.protocol.settings import is_off
from shardq.v1.admin_service_pb2 import (
    Breaker,
    Queue,
    TenantLimits,
    UpdateQueueRequest,
    UpdateTenantRequest,
)
from shardq_cluster.errors import InvalidField, quoted
from shardq_cluster.format.times import SECOND, micros
from shardq_cluster.values.time_fields import mend_durations

M = TypeVar("M", bound=Message)

_DEFAULTS = Queue(
    max_attempts=25,
    min_backoff=Duration(seconds=1),
    max_backoff=Duration(seconds=3600),
    lease=Duration(seconds=30),
    retention=Duration(seconds=3600),
    paused=False,
    demote_after_attempts=3,
    demoted_share=0.1,
    max_payload=MAX_PAYLOAD_BYTES,
)
_BREAKER_DEFAULTS = {
    "failure_ratio": 0.5,
    "min_attempts": 20,
    "window": Duration(seconds=60),
    "open_for": Duration(seconds=30),
    "ramp": Duration(seconds=60),
}
_TOPIC_PATTERN = re.compile(r"[A-Za-z0-9_.:*-]{1,128}")
_MOST_TOPICS = 100
# Routers report their consumers with a delay, which a shorter time could not outlast.
_LEAST_IDLE_EXPIRY = 5 * SECOND
_LARGEST = 2**40 - 1
_LONGEST = 1000 * 366 * 86_400 * SECOND


def with_defaults(chosen: Queue) -> Queue:
    queue = deepcopy(_DEFAULTS)
    _replace(queue, chosen, [field.name for field, _ in chosen.ListFields()])
    # A backoff that was not chosen gives way to the one that was.
    if micros(queue.min_backoff) > micros(queue.max_backoff):
        if not chosen.HasField("max_backoff"):
            queue.max_backoff.CopyFrom(queue.min_backoff)
        elif not chosen.HasField("min_backoff"):
            queue.min_backoff.CopyFrom(queue.max_backoff)
    if queue.HasField("breaker"):
        queue.breaker.CopyFrom(_breaker_in_force(queue.breaker))
    return mend_durations(queue)


def _breaker_in_force(*chosen: Breaker) -> Breaker:
    """Later ones override earlier ones. An option that is zero was not chosen."""
    given = {
        field.name: value
        for breaker in chosen
        for field, value in breaker.ListFields()
        if (micros(value) if isinstance(value, Duration) else value)
    }
    return Breaker(**{**_BREAKER_DEFAULTS, **given})


def updated(chosen: Queue, update: UpdateQueueRequest) -> Queue:
    queue = _with_changes(chosen, update.queue, update.update_mask)
    queue.name = update.queue.name
    _check(with_defaults(queue))
    return queue


def limits_in_force(per_tenant: TenantLimits, overrides: TenantLimits) -> TenantLimits:
    limits = TenantLimits(weight=1, paused=False)
    limits.MergeFrom(per_tenant)
    limits.MergeFrom(overrides)
    if limits.HasField("breaker"):
        limits.breaker.CopyFrom(_breaker_in_force(per_tenant.breaker, overrides.breaker))
    return limits


def updated_overrides(overrides: TenantLimits, update: UpdateTenantRequest) -> TenantLimits:
    limits = _with_changes(overrides, update.limits, update.update_mask)
    _check_tenant_limits(limits, "limits.")
    return limits


def _with_changes(before: M, changes: M, mask: FieldMask) -> M:
    after = deepcopy(before)
    # A field goes before its parts.
    for path in sorted(_masked(changes, mask), key=lambda path: path.count(".")):
        *outer, name = path.split(".")
        _replace(reduce(getattr, outer, after), reduce(getattr, outer, changes), [name])
    return after


def _masked(update: Message, mask: FieldMask) -> list[str]:
    """The paths that an update changes. Without a mask, those are the fields that it sets."""
    kind = update.DESCRIPTOR
    names = list(mask.paths) or [field.name for field, _ in update.ListFields()]
    if names == ["*"]:
        return list(kind.fields_by_name)
    for name in names:
        if name not in _paths_in(kind):
            problem = f"names {quoted(name)}, which is not a field of {kind.name}"
            raise InvalidField("update_mask", problem)
    return names


@cache
def _paths_in(kind: Any) -> set[str]:
    paths = set(kind.fields_by_name)
    for field in kind.fields:
        if field.message_type not in (None, Duration.DESCRIPTOR):
            paths |= {f"{field.name}.{path}" for path in _paths_in(field.message_type)}
    return paths


def _check_amounts(settings: Message, prefix: str = "") -> None:
    """For what has no narrower range. No message advises 0, which often means off or default."""
    for field, value in settings.ListFields():
        name = prefix + field.name
        if isinstance(value, Duration) and not 0 <= micros(value) <= _LONGEST:
            rule = "must not be negative" if micros(value) < 0 else "the limit is 1,000 years"
            raise InvalidField(name, f"is {micros(value) / SECOND:g} s; {rule}")
        if isinstance(value, int | float) and not 0 <= value <= _LARGEST:
            rule = "must not be negative" if value < 0 else f"must be a number up to {_LARGEST:,}"
            raise InvalidField(name, f"is {value:g}; {rule}")
        if field.name == "rate_limit" and 0 < value < 1e-8:
            raise InvalidField(name, f"is {value:g}; must be 1e-8 or more, or off")


def _check_breaker(breaker: Breaker, prefix: str = "") -> None:
    if not 0 <= (ratio := breaker.failure_ratio) <= 1:
        raise InvalidField(f"{prefix}failure_ratio", f"is {ratio:g}; must be above 0, up to 1")
    _check_amounts(breaker, prefix)


def _check_on_dead(name: str) -> None:
    if name and ("*" in name or not _TOPIC_PATTERN.fullmatch(name)):
        raise InvalidField("on_dead", f"is {quoted(name)}; must be 1 to 128 of A-Z a-z 0-9 _ . : -")
    if is_off(name):
        # In a file, a form or a command, that word could not be told from a queue's name.
        raise InvalidField("on_dead", "cannot name a queue “off”; to switch it off, empty it")


def _check_tenant_limits(limits: TenantLimits, prefix: str) -> None:
    if limits.HasField("weight") and not 0.01 <= limits.weight <= 1000:
        raise InvalidField(f"{prefix}weight", f"is {limits.weight:g}; must be 0.01 to 1,000")
    _check_amounts(limits, prefix)
    _check_breaker(limits.breaker, f"{prefix}breaker.")


def _replace(queue: M, source: M, names: list[str]) -> None:
    """Whole fields: merging would keep the seconds of a duration that is being set to zero."""
    values = {field.name: value for field, value in source.ListFields() if field.name in names}
    for name in names:
        queue.ClearField(name)
    queue.MergeFrom(type(queue)(**values))


def _check(queue: Queue) -> None:
    if not 0 < queue.max_payload <= LARGEST_PAYLOAD_BYTES:
        rule = f"must be 1 to {LARGEST_PAYLOAD_BYTES} bytes (16 MiB)"
        raise InvalidField("max_payload", f"is {queue.max_payload}; {rule}")
    if not 0 <= queue.demoted_share <= 1:
        raise InvalidField("demoted_share", f"is {queue.demoted_share:g}; must be 0 to 1")
    if not 0 < micros(queue.lease) <= MAX_LEASE_SECONDS * SECOND:
        raise InvalidField(
            "lease", f"is {micros(queue.lease) / SECOND:g} s; must be above 0, up to 24 h"
        )
    _check_amounts(queue)
    _check_breaker(queue.breaker)
    if micros(queue.min_backoff) > micros(queue.max_backoff):
        least, most = (
            exact_span(it.ToTimedelta()) for it in (queue.min_backoff, queue.max_backoff)
        )
        raise InvalidField("min_backoff", f"is {least}; must not exceed max_backoff, {most}")
    if 0 < micros(queue.idle_expiry) < _LEAST_IDLE_EXPIRY:
        seconds = micros(queue.idle_expiry) / SECOND
        raise InvalidField("idle_expiry", f"is {seconds:g} s; must be 5 s or more, or off")
    _check_tenant_limits(queue.per_tenant, "per_tenant.")
    _check_on_dead(queue.on_dead)
    if len(queue.topics) > _MOST_TOPICS:
        raise InvalidField(
            "topics", f"has {len(queue.topics)} patterns; the limit is {_MOST_TOPICS}"
        )
    for pattern in queue.topics:
        if not _TOPIC_PATTERN.fullmatch(pattern):
            raise InvalidField(
                "topics", f"has {quoted(pattern)}; each is 1 to 128 of A-Z a-z 0-9 _ . : - *"
            )
