"""The API's values, put into words."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from shardq.v1.admin_service_pb2 import Operation
from shardq.v1.task_pb2 import TASK_STATE_DEAD, Task, TaskState
from shardq_cluster.errors import ApiError
from shardq_cluster.values import typed_times
from shardq_cluster.values.error_text import cause
from shardq_cluster.values.words import short_names

_SECOND = timedelta(seconds=1)
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+), in (\S+)')
# Browsers drop or hide control characters, so show their pictures.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}
_HEADLINE_CHARACTERS = 200
# The API's fields that the pages call by another name.
_FIELD_WORDS = {
    "filter.key_prefix": "key",
    "filter.id_prefix": "id",
    "filter.error_text": "error",
    "filter.error_kind": "kind of error",
    "filter.start_time": "from",
    "filter.end_time": "before",
    "due_time": "the time",
    "page_token": "the page in this address",
}


def complaint(error: ApiError, *, beside_field: bool = False) -> str:
    """An error's message, without the paths by which the API names a request's parts."""
    is_bare = beside_field or error.index is not None
    text = (error.problem if is_bare else "") or str(error)
    if not (error.field and text.startswith(error.field)):
        return text
    words = _FIELD_WORDS.get(error.field, error.field.removeprefix("filter."))
    return words + text.removeprefix(error.field)


def shortened(text: str, most: int) -> str:
    """Cut between words, unless that would lose more than half."""
    if len(text) <= most:
        return text
    words = text[:most].rpartition(" ")[0]
    return f"{words if 2 * len(words) > most else text[: most - 1]}…"


def headline(error: str) -> str:
    return shortened(cause(error), _HEADLINE_CHARACTERS)


def visible(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_PICTURES)


def as_text(data: bytes) -> str:
    return visible(data.decode(errors="backslashreplace"))


def count(value: int) -> str:
    return f"{value:,}"


def enum_word(message: Message, field: str) -> str:
    """DEAD_REASON_ATTEMPTS_EXHAUSTED reads "attempts exhausted", and so on."""
    names = {0: "unspecified"} | short_names(message.DESCRIPTOR.fields_by_name[field].enum_type)
    # A newer broker may know a value that this router does not.
    return names.get(getattr(message, field), "unknown").replace("_", " ")


def state_word(state: TaskState.ValueType) -> str:
    return enum_word(Task(state=state), "state")


def operation_verb(operation: Operation) -> str:
    kind = enum_word(operation, "kind")
    redrives = kind == "retry" and operation.filter.state == TASK_STATE_DEAD
    return "Redrive" if redrives else kind.capitalize()


def innermost_frame(error: str) -> str:
    """Where a Python traceback's last exception was raised, outside shardq's own code."""
    frames = [frame for frame in _FRAME.findall(error) if "/shardq/" not in frame[0]]
    return "{}:{} in {}".format(*frames[-1]) if frames else ""


def share_done(progress: bytes) -> float | None:
    """From 0 to 1, if a task's progress is such a number, or a count out of a total."""
    try:
        value = json.loads(progress)
        share = _ratio_in(value) if isinstance(value, dict) else value
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        return None
    return share if isinstance(share, float) and 0 <= share <= 1 else None


def _ratio_in(progress: dict[str, Any]) -> Any:
    """Of `done`, or else of the only other number, to `total` or `of`."""
    numbers = {name: value for name, value in progress.items() if type(value) in (int, float)}
    total = numbers.pop("total" if "total" in numbers else "of")
    [done] = [numbers["done"]] if "done" in numbers else numbers.values()
    return done / total


def short_span(micros: int) -> str:
    return rough_span(timedelta(microseconds=micros))


def exact_span(length: Duration) -> str:
    return typed_times.exact_span(length.ToTimedelta())


def rough_span(length: timedelta) -> str:
    if length < _SECOND:
        return f"{max(0, length // timedelta(milliseconds=1))}ms"
    return typed_times.rough_span(length)


def relative(when: Timestamp) -> str:
    ahead = when.ToDatetime(UTC) - datetime.now(UTC)
    if abs(ahead) < _SECOND:
        return "now"
    return f"in {rough_span(ahead)}" if ahead > timedelta() else f"{rough_span(-ahead)} ago"


def utc(when: Timestamp) -> str:
    return f"{when.ToDatetime(UTC):%Y-%m-%d %H:%M:%S} UTC"
