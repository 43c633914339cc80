"""Counts a request's values before it is parsed.

Parsing takes time and memory by values, not by bytes: an empty task is two bytes on the wire and
about 160 in memory.
"""

from functools import cache
from typing import Any

from grpc import StatusCode

from shardq.protocol.reasons import Reason
from shardq_cluster.errors import ApiError

# A full batch of tasks that set every field and have 50 headers each stays below this.
MOST_VALUES = 1_000_000
MESSAGE_VALUES = 5
# A smaller body of JSON takes little to parse, whatever it holds, and is spared the count.
_SMALL_BYTES = 256 << 10
# In protobuf nothing is denser than an empty message, of two bytes.
_MOST_VALUES_IN_BYTE = MESSAGE_VALUES / 2

_VARINT, _FIXED_64, _WITH_LENGTH, _FIXED_32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED_64: 8, _FIXED_32: 4}


class TooManyValues(ApiError):
    def __init__(self) -> None:
        super().__init__(
            StatusCode.INVALID_ARGUMENT,
            f"the request has over {MOST_VALUES:,} values, counting each field, item and header "
            f"as one and each message as {MESSAGE_VALUES}; send it in parts",
            Reason.REQUEST_TOO_LARGE,
        )


def check_json(body: bytes) -> None:
    """It also counts the commas and brackets in strings."""
    if len(body) <= _SMALL_BYTES:
        return
    if body.count(b",") + (MESSAGE_VALUES - 1) * sum(map(body.count, b"{[")) > MOST_VALUES:
        raise TooManyValues


def check_protobuf(kind: Any, data: bytes) -> None:
    """`kind` is the descriptor. Raises ValueError if the request is damaged."""
    if len(data) * _MOST_VALUES_IN_BYTE <= MOST_VALUES:
        return
    try:
        _count(kind, data, 0, len(data), MOST_VALUES)
    except IndexError:
        raise ValueError("it ends within a field") from None


def _count(kind: Any, data: bytes, at: int, end: int, left: int) -> int:
    """Returns how many more values there may be. It stops once the rest cannot hold so many."""
    nested = _nested_in(kind)
    while at < end:
        if (left := left - 1) < 0:
            raise TooManyValues
        tag, at = data[at], at + 1
        if tag > 127:
            tag, at = _varint(data, at - 1)
        if (wire_type := tag & 7) == _WITH_LENGTH:
            length, at = data[at], at + 1
            if length > 127:
                length, at = _varint(data, at - 1)
            if tag in nested:
                left -= MESSAGE_VALUES - 1
                if (len(data) - at) * _MOST_VALUES_IN_BYTE <= left:
                    return left
                left = _count(nested[tag], data, at, at + length, left)
            at += length
        elif wire_type == _VARINT:
            _, at = _varint(data, at)
        else:
            # The marks around a group have no bytes, and its fields count as this message's.
            at += _FIXED_BYTES.get(wire_type, 0)
    if at > end:
        raise ValueError("a field is longer than its message")
    return left


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number has over ten bytes")


@cache
def _nested_in(kind: Any) -> dict[int, Any]:
    """The messages among its fields, by tag. An entry of a map counts as one value."""
    return {
        field.number << 3 | _WITH_LENGTH: field.message_type
        for field in kind.fields
        if field.message_type and not field.message_type.GetOptions().map_entry
    }
