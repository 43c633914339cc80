"""Protobuf's encoding, for fields that are written for every task. A message costs far more."""

from functools import lru_cache

from google.protobuf.message import Message

from shardq_cluster.format.times import SECOND


def varint(number: int) -> bytes:
    """A negative number is written as its 64 bits."""
    groups, number = [], number & (1 << 64) - 1
    while number > 127:
        groups.append(number & 127 | 128)
        number >>= 7
    return bytes([*groups, number])


class Heads(dict[int, bytes]):
    """By length, what precedes a field's bytes."""

    def __init__(self, field: int) -> None:
        self._tag = varint(field << 3 | 2)

    def __missing__(self, length: int) -> bytes:
        head = self._tag + varint(length)
        if length < 4096:
            self[length] = head
        return head


def nested(heads: Heads, message: Message) -> bytes:
    """The message as a field. Putting it into its parent would copy it twice more."""
    data = message.SerializeToString()
    return heads[len(data)] + data


def time_field(heads: Heads, instant: int) -> bytes:
    seconds, rest = divmod(instant, SECOND)
    time = _seconds_then_nanos(seconds) + varint(rest * 1000)
    return heads[len(time)] + time


@lru_cache(maxsize=64)
def _seconds_then_nanos(seconds: int) -> bytes:
    return b"\x08" + varint(seconds) + b"\x10"
