"""The settings of queues and tenants as people write them: in a file, a form or a command.

The fields of the messages Queue and TenantLimits are the table of settings.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from shardq.protocol.durations import is_duration_with_units, parse_duration
from shardq.v1.admin_service_pb2 import Queue

OFF = "off"
# The shorter one of these is, the sooner tasks are erased.
ERASING = ("retention", "dead_retention", "idle_expiry")
UNCOUNTED = "This may erase tasks, which cannot be counted until every node is upgraded."
# In bytes.
SIZES = ("max_payload",)
# Off by default, and when they are zero or empty.
OFF_AT_ZERO = (
    "rate_limit",
    "max_leased",
    "max_pending",
    "demote_after_lateness",
    "idle_expiry",
    "on_dead",
)


def settings_of(message: Any = Queue.DESCRIPTOR, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting's path, such as `breaker.window`, and its descriptor."""
    for field in message.fields:
        if is_group(field):
            yield from settings_of(field.message_type, f"{prefix}{field.name}.")
        elif field.name != "name":
            yield prefix + field.name, field


def is_group(field: Any) -> bool:
    return field.message_type not in (None, Duration.DESCRIPTOR)


def is_off(text: object) -> bool:
    return isinstance(text, str) and text.strip().lower() == OFF


def parse_duration_setting(name: str, text: str) -> timedelta | None:
    """None leaves the setting out. A bare 30 that was meant as days must not erase anything."""
    if is_off(text):
        if name == "retention":
            raise ValueError(
                "retention cannot be off; write 0s to erase tasks as they finish, "
                "or a time such as 30d to keep them"
            )
        if name in (*ERASING, *OFF_AT_ZERO):
            return None
    duration = parse_duration(text)
    if name not in ERASING or is_duration_with_units(text := text.strip()):
        return duration
    if not duration and name in OFF_AT_ZERO:
        return duration
    units = f"{text}d, {text}h or {text}s" if duration else "0s to erase at once"
    never = "" if name == "retention" else f", or {OFF} to erase nothing"
    raise ValueError(f"{text} needs a unit, since this setting erases tasks; write {units}{never}")
