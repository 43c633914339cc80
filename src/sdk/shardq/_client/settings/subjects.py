"""What a file of settings describes: queues, tenants and schedules, each with its values.

Values are kept flat, by paths such as `breaker.window`. Whatever means the same as leaving a
setting out is left out, so two sets of values are equal if they have the same effect.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from google.protobuf.message import Message

from shardq._model.messages import build, read
from shardq.protocol.settings import OFF_AT_ZERO, is_group
from shardq.v1.admin_service_pb2 import Breaker, Queue, TenantLimits
from shardq.v1.schedule_pb2 import Schedule
from shardq.v1.task_pb2 import NewTask

M = TypeVar("M", bound=Message)
Values: TypeAlias = dict[str, Any]

# The value of a breaker's own path. With no option beside it, that breaker has the defaults.
ON = "on"
# A file that does not name one of these leaves it as an operator has set it.
PAUSES = ("paused", "per_tenant.paused")

_TIMING = ("cron", "every", "time_zone", "misfire", "overlap", "paused")
_NOT_FOR_TICKS = ("key", "due_time", "expire_time", "request_id")
_OF_TASK = [name for name in NewTask.DESCRIPTOR.fields_by_name if name not in _NOT_FOR_TICKS]
_SCHEDULE_DEFAULTS = {"time_zone": "UTC", "misfire": "once", "overlap": "skip"}
_SCHEDULE_DEFAULTS |= {"on_conflict": "keep"}

# The descriptors of what each kind of subject can have, by name.
FIELDS: dict[str, dict[str, Any]] = {
    "queue": {field.name: field for field in Queue.DESCRIPTOR.fields if field.name != "name"},
    "tenant": dict(TenantLimits.DESCRIPTOR.fields_by_name),
    "schedule": {name: NewTask.DESCRIPTOR.fields_by_name[name] for name in _OF_TASK}
    | {name: Schedule.DESCRIPTOR.fields_by_name[name] for name in _TIMING},
}


class Subject(NamedTuple):
    """They sort as a file lists them, which is also the order in which they are changed."""

    section: Literal["queues", "schedules"]
    name: str
    tenant: str = ""

    @property
    def kind(self) -> str:
        return "tenant" if self.tenant else self.section.removesuffix("s")

    @property
    def keys(self) -> tuple[str, ...]:
        """Of its table in the file."""
        return self.section, self.name, *(("tenants", self.tenant) if self.tenant else ())


def values_of(message: Queue | TenantLimits | Schedule) -> Values:
    if isinstance(message, Schedule):
        found = {name: read(message.task, name) for name in _OF_TASK}
        found |= {name: read(message, name) for name in _TIMING}
    else:
        found = dict(_flattened(message))
    kind = {Queue: "queue", TenantLimits: "tenant", Schedule: "schedule"}[type(message)]
    return significant(kind, found)


def _flattened(message: Message, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field, value in message.ListFields():
        if field.message_type is Breaker.DESCRIPTOR:
            yield prefix + field.name, ON
        if is_group(field):
            yield from _flattened(value, f"{prefix}{field.name}.")
        elif field.name != "name":
            yield prefix + field.name, read(message, field.name)


def significant(kind: str, values: Values) -> Values:
    return {path: value for path, value in values.items() if _matters(kind, path, value)}


def _matters(kind: str, path: str, value: Any) -> bool:
    *outer, name = path.split(".")
    if value is None or value == []:
        return False
    if kind == "schedule":
        return name == "max_attempts" or bool(value and value != _SCHEDULE_DEFAULTS.get(name))
    if "breaker" in outer:
        return bool(value)
    # In a tenant's overrides, zero lifts what the queue gives each tenant.
    return bool(value) or kind == "tenant" or name not in (*OFF_AT_ZERO, "paused")


def message_of(kind: type[M], values: Values) -> M:
    """A Queue without its name, or TenantLimits."""
    message = kind()
    for path, value in values.items():
        *outer, name = path.split(".")
        holder = reduce(getattr, outer, message)
        if is_group(holder.DESCRIPTOR.fields_by_name[name]):
            getattr(holder, name).SetInParent()
        else:
            holder.MergeFrom(build(type(holder), **{name: value}))
    return message


def schedule_of(name: str, values: Values) -> Schedule:
    task = build(NewTask, **{key: value for key, value in values.items() if key in _OF_TASK})
    timing = {key: value for key, value in values.items() if key in _TIMING}
    return build(Schedule, name=name, task=task, **timing)
