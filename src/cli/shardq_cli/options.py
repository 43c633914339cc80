"""The types of arguments, and the options that several commands share."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click

from shardq.limits import LARGEST_PAYLOAD_BYTES, MAX_PRIORITY
from shardq.protocol.durations import parse_duration
from shardq.protocol.sizes import parse_size
from shardq.v1.task_pb2 import OnConflict, TaskState
from shardq_cli.json_text import parse_json
from shardq_cluster.values.typed_times import parse_instant
from shardq_cluster.values.words import numbers

F = TypeVar("F", bound=Callable[..., Any])


def parsed_by(metavar: str, parse: Callable[[str], Any]) -> Any:
    """A type of argument. `parse` refuses with a ValueError."""
    kind = click.types.FuncParamType(parse)
    kind.name = metavar
    return kind


def one_of(enum: Any) -> Any:
    """Takes a value's short name and gives its number."""
    known = numbers(enum)

    def parse(text: str) -> int:
        if text.lower() not in known:
            raise ValueError(f"{text!r} is not one of {', '.join(known)}")
        return known[text.lower()]

    return parsed_by("name", parse)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**31):
        raise ValueError(f"{text!r} is not a whole number from 0 to 2147483647")
    return int(text)


def _header(text: str) -> tuple[str, str]:
    name, equals, value = checked_text(text).partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{text!r:.60} is not valid UTF-8") from None
    return text


def _filled(text: str) -> str:
    # An unset shell variable must not widen a filter or turn a key into a random one.
    if not text:
        raise ValueError("it is empty")
    return checked_text(text)


def _timeout(text: str) -> timedelta:
    span = parse_duration(text)
    if not timedelta() < span <= timedelta(days=365):
        raise ValueError(f"{text!r} must be above 0, and at most 365d")
    return span


def _payload(text: str) -> bytes:
    """As typed. What looks like JSON must be JSON, because shells eat quotes."""
    if text == "-":
        raise ValueError(
            "to read standard input, use --payload-file - for one payload "
            "or --file - for JSON Lines"
        )
    if text.lstrip().startswith(("{", "[")):
        try:
            parse_json(text)
        except ValueError as error:
            raise ValueError(
                f"{error}. Put JSON in single quotes, or send any bytes with --payload-file."
            ) from None
    return os.fsencode(text)


def _payload_file(path: str) -> bytes:
    with click.File("rb").convert(path, None, click.get_current_context()) as source:
        payload: bytes = source.read(LARGEST_PAYLOAD_BYTES + 1)
    if len(payload) > LARGEST_PAYLOAD_BYTES:
        raise ValueError(
            f"{path!r} is over 16 MiB, the most that max_payload can be; send a reference to it"
        )
    return payload


DURATION = parsed_by("duration", parse_duration)
TIMEOUT = parsed_by("duration", _timeout)
TIME = parsed_by("time", lambda text: parse_instant(text, datetime.now(UTC)))
PAST_TIME = parsed_by("time", lambda text: parse_instant(text, datetime.now(UTC), past=True))
COUNT = parsed_by("n", _count)
SIZE = parsed_by("size", lambda text: _count(str(parse_size(text))))
PAYLOAD = parsed_by("payload", _payload)
TEXT = parsed_by("text", _filled)
_HEADER = parsed_by("name=value", _header)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def given(options: dict[str, Any]) -> Any:
    """The options that were typed, as fields for a request."""
    fields = {name: value for name, value in options.items() if value not in (None, ())}
    if "headers" in fields:
        fields["headers"] = dict(fields["headers"])
    if "delay" in fields and "due_time" in fields:
        raise click.UsageError("Give --delay or --at, not both.")
    if "payload_file" in fields:
        if "payload" in fields:
            raise click.UsageError("Give a payload or --payload-file, not both.")
        fields["payload"] = fields.pop("payload_file")
    return fields


headers = click.option("--header", "headers", type=_HEADER, multiple=True, help="May be repeated.")
tenant = click.option(
    "--tenant", type=TEXT, help="Whose work this is. Tenants share the queue's deliveries."
)
task_name = together(
    click.argument("queue"),
    click.argument("key"),
    click.option("--group", help="The task's group, if it has one."),
)
due = together(
    click.option("--delay", type=DURATION, help="Due after this long: 90s, 2h30m, 3d."),
    click.option(
        "--at",
        "due_time",
        type=TIME,
        help="Due at this time: 2027-03-01T09:00Z, '2027-03-01 09:00 Europe/Berlin'.",
    ),
)
payload = together(
    click.argument("payload", type=PAYLOAD, required=False),
    click.option(
        "--payload-file",
        type=parsed_by("file", _payload_file),
        help="Take the payload from this file, byte for byte; - is standard input.",
    ),
)
task_content = together(
    payload,
    click.option("--group", help="Tasks of one group run one at a time, in order."),
    tenant,
    headers,
    click.option(
        "--priority", type=click.IntRange(-MAX_PRIORITY, MAX_PRIORITY), help="Higher goes first."
    ),
    click.option(
        "--max-attempts",
        type=COUNT,
        help="In place of the queue's; 0 retries for ever.",
    ),
)
key = click.option(
    "--key", type=TEXT, help="Your name for the task; makes repeating safe. Default: random."
)
new_task = together(
    key,
    due,
    task_content,
    click.option(
        "--expire",
        "expire_time",
        type=TIME,
        help="Start no attempt after this time, or this long from now.",
    ),
    click.option(
        "--on-conflict",
        type=one_of(OnConflict.DESCRIPTOR),
        help="If the key exists: keep (only once; the default), ensure (one is alive), "
        "coalesce (once more, soon) or replace (the latest wins).",
    ),
)
task_filter = together(
    click.argument("queue", type=TEXT, required=False),
    click.option(
        "--state",
        type=one_of(TaskState.DESCRIPTOR),
        help=f"One of {', '.join(numbers(TaskState.DESCRIPTOR))}.",
    ),
    click.option("--key", type=TEXT, help="Exactly this key."),
    click.option("--key-prefix", type=TEXT, help="Keys that start with this."),
    click.option("--group", type=TEXT, help="Tasks of this group."),
    click.option("--tenant", type=TEXT, help="Tasks of this tenant."),
    click.option("--worker", type=TEXT, help="Tasks that the worker of this name holds."),
    click.option(
        "--steps/--no-steps", "is_step", default=None, help="Only workflows' steps, or none."
    ),
    headers,
    click.option("--error", "error_text", type=TEXT, help="The last error contains this."),
    click.option(
        "--error-line", type=TEXT, help="Exactly the tasks of this row of `shardq errors`."
    ),
    click.option(
        "--error-kind", type=TEXT, help="Exactly the tasks of this row of `errors --by-kind`."
    ),
    click.option(
        "--since",
        "start_time",
        type=PAST_TIME,
        help="Finished, or else due, from this time on: 2h (ago), 'in 1d', 2027-03-01T09:00Z.",
    ),
    click.option("--until", "end_time", type=PAST_TIME, help="Finished, or else due, before this."),
)
limit = click.option(
    "--limit",
    type=COUNT,
    help="List at most this many; 0 is all. Default: 100, or all with --json.",
)
timeout = click.option("--timeout", type=TIMEOUT, help="Give up after this long. Default: never.")
