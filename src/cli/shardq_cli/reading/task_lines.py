"""One line of JSON Lines as a task, or as a step of a chain."""

import base64
import binascii
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import Any

from shardq.protocol.durations import parse_duration
from shardq.v1.chain_service_pb2 import NewStep
from shardq.v1.task_pb2 import NewTask, OnConflict
from shardq_cli.json_text import Member, members_of, parse_json
from shardq_cli.reading.listed_tasks import GroupTimes, is_listed, to_copy
from shardq_cli.showing.text import suggestion
from shardq_cluster.values.typed_times import parse_instant
from shardq_cluster.values.words import numbers


def text_of(member: Member) -> str:
    """Whole numbers count, because keys are often ids."""
    if type(member.value) is int:
        return member.source
    if not isinstance(member.value, str):
        raise ValueError(f"{member.source:.40} is not a string")
    try:
        member.value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{member.source:.40} has half of a surrogate pair") from None
    return member.value


def _integer(member: Member) -> int:
    """Exports often write 3 as "3" or 3.0."""
    if not (match := re.fullmatch(r"(-?\d{1,9})(\.0+)?", str(member.value))):
        raise ValueError(f"{member.source:.40} is not a whole number of up to 9 digits")
    return int(match[1])


def _instant(member: Member) -> datetime:
    return parse_instant(text_of(member), datetime.now(UTC))


def _headers(member: Member) -> dict[str, str]:
    members = members_of(member.source)
    return {text_of(Member(name, repr(name))): text_of(each) for name, each in members.items()}


def _base64(member: Member) -> bytes:
    try:
        return base64.b64decode(text_of(member), validate=True)
    except binascii.Error:
        raise ValueError(f"{member.source:.40} is not base64") from None


def _on_conflict(member: Member) -> int:
    known = numbers(OnConflict.DESCRIPTOR)
    name = text_of(member).lower().removeprefix("on_conflict_")
    if name not in known:
        raise ValueError(f"{member.source:.40} is not one of {', '.join(known)}")
    return known[name]


_FIELDS: dict[str, Callable[[Member], Any]] = {
    "name": text_of,
    "queue": text_of,
    "key": text_of,
    "group": text_of,
    "tenant": text_of,
    "payload": lambda member: member.source.encode(),
    "payload_base64": _base64,
    "headers": _headers,
    "delay": lambda member: parse_duration(str(member.value)),
    "due_time": _instant,
    "expire_time": _instant,
    "priority": _integer,
    "max_attempts": _integer,
    "on_conflict": _on_conflict,
}


def _fields_in(members: dict[str, Member], known: Collection[str], advice: str) -> dict[str, Any]:
    """A null counts as absent."""
    fields: dict[str, Any] = {}
    for name, member in members.items():
        if name not in known and name != "payload_base64":
            hint = suggestion(name.lower(), known) or f" {advice}"
            raise ValueError(f"unknown field {name!r:.40}.{hint}")
        if member.value is not None:
            fields[name] = _read(name, member, _FIELDS[name])
    for one, other in (("delay", "due_time"), ("payload", "payload_base64")):
        if one in fields and other in fields:
            raise ValueError(f"give {one} or {other}, not both")
    if "payload_base64" in fields:
        fields["payload"] = fields.pop("payload_base64")
    return fields


def step_from_fields(line: str) -> NewStep:
    known = NewStep.DESCRIPTOR.fields_by_name
    step = NewStep(**_fields_in(members_of(line), known, f"A step has {', '.join(known)}."))
    if not step.queue:
        raise ValueError("queue is required")
    return step


def task_from_fields(line: str, defaults: dict[str, Any], group_times: GroupTimes) -> NewTask:
    """The line's fields override the defaults. A listed task has every field, so there the
    defaults override: they say what is to be different in the copy."""
    advice = 'Put your data under "payload", or use --payloads if each line is one.'
    members = members_of(line)
    is_copy = is_listed(members)
    own = _fields_in(
        to_copy(members) if is_copy else members, NewTask.DESCRIPTOR.fields_by_name, advice
    )
    if own.get("key") == "":
        raise ValueError("key is empty; leave it out to get a random one")
    if not is_copy:
        return _merged(defaults, own)
    task = _merged(own, defaults)
    group_times.keep_order(task)
    return task


def _merged(below: dict[str, Any], above: dict[str, Any]) -> NewTask:
    fields = below | above
    if "delay" in fields and "due_time" in fields:
        del fields["due_time" if "delay" in above else "delay"]
    if "headers" in above:
        fields["headers"] = below.get("headers", {}) | above["headers"]
    return NewTask(**fields)


def task_from_payload(line: str, defaults: dict[str, Any], key_field: str | None) -> NewTask:
    """The whole line is the payload."""
    task = NewTask(payload=line.strip().encode(), **defaults)
    if key_field is None:
        parse_json(line)
    elif (member := members_of(line).get(key_field)) and member.value not in (None, ""):
        task.key = _read(key_field, member, text_of)
    else:
        raise ValueError(f"there is no {key_field!r} to take the key from")
    return task


def _read(name: str, member: Member, reader: Callable[[Member], Any]) -> Any:
    try:
        return reader(member)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
