"""The Durations and Timestamps of any message, found from its descriptor.

Protobuf carries any two numbers in them, but its JSON form and most languages' conversions raise
on those that break its rules. So requests are checked, and stored records are mended when shown.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from shardq.protocol.fields import is_repeated
from shardq.v1.task_pb2 import NewTask, Settlement
from shardq_cluster.errors import Invalid, InvalidField, quoted
from shardq_cluster.format.times import LAST_INSTANT, SECOND, duration, micros

M = TypeVar("M", bound=Message)

_FIRST_SECOND = -62_135_596_800
_LONGEST_SECONDS = 315_576_000_000
_NANOS = 10**9
_TIMES = (Duration.DESCRIPTOR, Timestamp.DESCRIPTOR)
# An item of a batch is refused alone, so validation checks it, and once for a uniform batch.
_BATCH_ITEMS = (NewTask.DESCRIPTOR, Settlement.DESCRIPTOR)


def check_time(time: Timestamp, field: str) -> None:
    if not (_FIRST_SECOND <= time.seconds <= LAST_INSTANT // SECOND and 0 <= time.nanos < _NANOS):
        raise InvalidField(field, "must be a valid time, in the years 1 to 9999")


def check_duration(length: Duration, field: str) -> None:
    seconds, nanos = length.seconds, length.nanos
    if abs(seconds) > _LONGEST_SECONDS or abs(nanos) >= _NANOS or seconds * nanos < 0:
        raise InvalidField(
            field,
            f"is {seconds} s and {nanos} ns, which is not a valid Duration; the two must "
            "have the same sign, the nanoseconds be under a second, and the whole under "
            "10,000 years",
        )


def check_times(request: Message) -> None:
    """All but those in a batch's tasks and settlements."""
    if not _fields_with_times(request.DESCRIPTOR):
        return
    for path, value in _times_in(request):
        if isinstance(value, Duration):
            check_duration(value, path)
        else:
            check_time(value, path)


def mend_durations(record: M) -> M:
    """Rewrites, in place, each invalid Duration as the length that it has been taken for.

    Format 1 may hold such Durations. It holds no invalid Timestamp.
    """
    longest = _LONGEST_SECONDS * SECOND
    for path, value in _times_in(record):
        if isinstance(value, Duration):
            try:
                check_duration(value, path)
            except Invalid:
                value.CopyFrom(duration(max(-longest, min(micros(value), longest))))
    return record


def _times_in(message: Message, prefix: str = "") -> Iterator[tuple[str, Duration | Timestamp]]:
    for field in _fields_with_times(message.DESCRIPTOR):
        for name, value in _values_of(message, field):
            if value.DESCRIPTOR in _TIMES:
                yield prefix + name, value
            else:
                yield from _times_in(value, f"{prefix}{name}.")


def _values_of(message: Message, field: FieldDescriptor) -> list[tuple[str, Any]]:
    name = field.name
    if not is_repeated(field):
        return [(name, getattr(message, name))] if message.HasField(name) else []
    items = getattr(message, name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        return [(f"{name}[{quoted(str(key))}]", item) for key, item in items.items()]
    return [(f"{name}[{index}]", item) for index, item in enumerate(items)]


@cache
def _fields_with_times(kind: Descriptor) -> list[FieldDescriptor]:
    return [field for field in kind.fields if _leads_to_a_time(field, (kind,))]


def _leads_to_a_time(field: FieldDescriptor, within: tuple[Descriptor, ...]) -> bool:
    kind = field.message_type
    if not kind or (is_repeated(field) and kind in _BATCH_ITEMS):
        return False
    if kind in _TIMES or kind in within:
        return True
    return any(_leads_to_a_time(inner, (*within, kind)) for inner in kind.fields)
