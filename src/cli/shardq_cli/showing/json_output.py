"""Prints for scripts: the API's field names, with payloads as the JSON that they hold."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import click
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from shardq.v1.task_pb2 import Task
from shardq_cli.json_text import parse_json
from shardq_cluster.values.words import short_names


class _Verbatim(str):
    """JSON text that is printed as it is, so that its numbers keep their digits."""


def as_json(message: Message) -> dict[str, Any]:
    """Every field; an absent one is null."""
    fields: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        name, value = field.name, getattr(message, field.name)
        if field.has_presence and not message.HasField(name):
            fields[name] = None
        elif field.enum_type:
            fields[name] = short_names(field.enum_type).get(value, value or None)
        elif isinstance(value, bytes):
            fields |= _bytes_as_json(name, value)
        else:
            fields[name] = value
    return fields


def with_exact_payload(task: Task) -> dict[str, Any]:
    """With `payload_base64` whenever `payload`, read back, would not give the very same bytes."""
    fields = as_json(task)
    shown = fields["payload"]
    if shown is None or shown.strip() == "null" or shown.strip().encode() != task.payload:
        fields["payload_base64"] = base64.b64encode(task.payload).decode()
    return fields


def _bytes_as_json(name: str, data: bytes) -> dict[str, Any]:
    if not data:
        return {name: None}
    try:
        parse_json(text := data.decode())
    except ValueError:
        return {name: None, f"{name}_base64": base64.b64encode(data).decode()}
    # In valid JSON, raw line ends occur only between tokens and non-ASCII only inside strings.
    text = re.sub(r"[\t\r\n]+", " ", text)
    return {name: _Verbatim(re.sub(r"[^ -~]+", lambda found: json.dumps(found[0])[1:-1], text))}


def _encode(value: Any) -> str:
    match value:
        case _Verbatim():
            return value
        case str() | int() | float() | None:
            return json.dumps(value)
        case bytes():
            fields = _bytes_as_json("data", value)
            return _encode(
                fields["data"] if len(fields) == 1 else {"base64": fields["data_base64"]}
            )
        case Timestamp():
            return json.dumps(value.ToJsonString())
        case Duration():
            return json.dumps(value.ToTimedelta().total_seconds())
        case Message():
            return _encode(as_json(value))
        case Mapping():
            members = (f"{json.dumps(name)}: {_encode(each)}" for name, each in value.items())
            return "{" + ", ".join(members) + "}"
    return "[" + ", ".join(map(_encode, value)) + "]"


def print_json(value: Message | Mapping[str, Any]) -> None:
    click.echo(_encode(value))


def print_json_array(values: Iterable[Message | Mapping[str, Any]]) -> None:
    """An element on each line, as they come. After a failure the array is left open."""
    separator = "[\n"
    for value in values:
        click.echo(separator + _encode(value), nl=False)
        separator = ",\n"
    click.echo("[]" if separator == "[\n" else "\n]")
