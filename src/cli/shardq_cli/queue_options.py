"""An option for each field of the messages Queue and TenantLimits."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.field_mask_pb2 import FieldMask

from shardq.protocol.fields import is_repeated
from shardq.protocol.settings import (
    OFF,
    OFF_AT_ZERO,
    SIZES,
    is_off,
    parse_duration_setting,
    settings_of,
)
from shardq.v1.admin_service_pb2 import TenantLimits
from shardq_cli import options

_HELP = {
    "max_attempts": "A task is dead after this many; 0 retries for ever. Default 25.",
    "min_backoff": "The wait after the first failure; it doubles with each. Default 1s.",
    "max_backoff": "The longest wait between attempts. Default 1h.",
    "lease": "The lease when the worker names none. Default 30s.",
    "retention": "How long done and cancelled tasks stay and deduplicate. Default 1h.",
    "dead_retention": "How long dead tasks stay. Default: off, so until someone acts.",
    "on_dead": "A queue that gets a task, a notice, for each death here. Default: off.",
    "paused": "Accept tasks but deliver none.",
    "hold_group_on_dead": "Whether every dead task blocks its group, or none. "
    "Default: one whose death nobody chose.",
    "demote_after_attempts": "Tasks that failed this often yield to others; 0 is off. Default 3.",
    "demote_after_lateness": "Tasks this overdue yield to fresh ones. Default: off.",
    "demoted_share": "The least share of deliveries that demoted tasks get. Default 0.1.",
    "rate_limit": "Deliveries a second over the whole cluster. Default: off.",
    "burst": "Deliveries that may go at once above the rate limit. Default 0.",
    "max_leased": "Leases at once over the whole cluster. Default: off.",
    "max_pending": "Refuse new tasks past this many pending ones. Default: off.",
    "max_payload": "The largest payload or result, up to 16MiB. Default 1MiB.",
    "breaker.failure_ratio": "Stop delivering when this share of attempts fails. Default 0.5.",
    "breaker.min_attempts": "The breaker judges no fewer attempts than this. Default 20.",
    "breaker.window": "How far back the breaker counts attempts. Default 1m.",
    "breaker.open_for": "How long the breaker waits before a probe. Default 30s.",
    "breaker.ramp": "How long deliveries take to return to full speed. Default 1m.",
    "topics": "A pattern, such as 'orders.*', of topics to receive. Repeat for each; "
    "replaces the present ones.",
    "per_tenant.weight": "A tenant's share of the workers, against the others'. Default 1.",
    "per_tenant.rate_limit": "A tenant's deliveries a second over the whole cluster; 0 is off.",
    "per_tenant.burst": "A tenant's deliveries that may go at once above its rate limit.",
    "per_tenant.max_leased": "A tenant's leases at once over the whole cluster; 0 is off.",
    "per_tenant.paused": "Accept a tenant's tasks but deliver none.",
    "per_tenant.breaker.failure_ratio": "Stop a tenant when this share of its attempts fails. "
    "Default 0.5.",
    "per_tenant.breaker.min_attempts": "A tenant's breaker judges no fewer attempts. Default 20.",
    "per_tenant.breaker.window": "How far back a tenant's breaker counts attempts. Default 1m.",
    "per_tenant.breaker.open_for": "How long a tenant's breaker waits before a probe. Default 30s.",
    "per_tenant.breaker.ramp": "How long a tenant takes to return to full speed. Default 1m.",
    "idle_expiry": "Delete the queue and its tasks after so long with no consumer. Default: off.",
}


def update_of(
    message: Any, typed: dict[str, Any], resets: list[str], noun: str
) -> tuple[Any, FieldMask]:
    """The message's fields that were typed, and a mask that also has those to reset."""
    typed, fields, paths = options.given(typed), dict[str, Any](), []
    for path, _ in settings_of(message):
        if (value := typed.get(path.replace(".", "_"))) == OFF:
            paths.append(path)
        elif value is not None:
            *outer, name = path.split(".")
            reduce(lambda holder, part: holder.setdefault(part, {}), outer, fields)[name] = value
            paths.append(path)
    if both := [name for name in resets if any(f"{it}.".startswith(f"{name}.") for it in paths)]:
        raise click.UsageError(f"{both[0]} is both set and reset.")
    if not paths and not resets:
        raise click.UsageError(f"Name a {noun} to change; --help lists them.")
    return fields, FieldMask(paths=[*paths, *resets])


def _option(path: str, field: Any, help: str | None) -> Callable[[Any], Any]:
    flag = path.replace(".", "-").replace("_", "-")
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=help)
    kind, metavar = _kind_of(field)
    return click.option(
        f"--{flag}", type=kind, metavar=metavar, multiple=is_repeated(field), help=help
    )


def _kind_of(field: Any) -> tuple[Any, str]:
    """A value of OFF returns the setting to its default."""
    if field.message_type:
        return options.parsed_by("duration", lambda text: _duration(field.name, text)), "DURATION"
    kind, metavar = {
        FieldDescriptor.CPPTYPE_DOUBLE: (click.FLOAT, "NUMBER"),
        FieldDescriptor.CPPTYPE_STRING: (options.TEXT, "TEXT"),
    }.get(field.cpp_type, (options.SIZE, "SIZE") if field.name in SIZES else (options.COUNT, "N"))
    if field.name not in OFF_AT_ZERO:
        return kind, metavar
    # A tenant's limit needs its zero, or the queue's would apply.
    off = OFF if field.cpp_type == FieldDescriptor.CPPTYPE_STRING else 0
    return options.parsed_by(kind.name, lambda text: off if is_off(text) else kind(text)), metavar


def _duration(name: str, text: str) -> object:
    duration = parse_duration_setting(name, text)
    return OFF if duration is None else duration


queue_settings = options.together(
    *(_option(path, field, _HELP.get(path)) for path, field in settings_of())
)
tenant_limits = options.together(
    *(
        _option(name, field, _HELP.get(f"per_tenant.{name}"))
        for name, field in settings_of(TenantLimits.DESCRIPTOR)
    )
)
