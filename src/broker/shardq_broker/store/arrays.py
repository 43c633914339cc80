"""Array parameters in Postgres's binary form. psycopg's own takes a Python call for each item."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import repeat
from struct import Struct
from typing import Any

from psycopg.adapt import Dumper
from psycopg.pq import Format

_HEADER = Struct("!iiIii").pack
_LENGTH = Struct("!i").pack
_NULL = _LENGTH(-1)
_BYTEA, _TEXT = 17, 25
_INTEGERS = {
    "smallint": (21, 2, Struct("!ih")),
    "integer": (23, 4, Struct("!ii")),
    "bigint": (20, 8, Struct("!iq")),
}


class Packed(bytes):
    """Has no type of its own, so the statement must cast it."""

    __slots__ = ()


class PackedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Packed) -> bytes:
        return obj


def integers(values: Sequence[int], kind: str = "bigint") -> Packed:
    oid, size, item = _INTEGERS[kind]
    items = map(item.pack, repeat(size), values)
    return Packed(_HEADER(1, 0, oid, len(values), 1) + b"".join(items))


def blobs(values: Sequence[bytes]) -> Packed:
    return Packed(blob_array(values))


def texts(values: Sequence[str]) -> Packed:
    return Packed(blob_array(list(map(str.encode, values)), _TEXT))


def blob_array(values: Sequence[bytes], oid: int = _BYTEA) -> bytes:
    count, lengths = len(values), list(map(len, values))
    header = _HEADER(1, 0, oid, count, 1)
    if count and lengths.count(lengths[0]) == count:
        return _LENGTH(lengths[0]).join([header, *values])
    items = [header] * (2 * count + 1)
    items[1::2], items[2::2] = map(_LENGTH, lengths), values
    return b"".join(items)


def blobs_or_nulls(values: Sequence[bytes | None]) -> bytes:
    items = [_NULL if value is None else _LENGTH(len(value)) + value for value in values]
    return _HEADER(1, 1, _BYTEA, len(values), 1) + b"".join(items)


def packers(kind: str) -> tuple[Callable[[Any], bytes], Callable[[Any], bytes]]:
    """What makes an array of this SQL type from one value, and from many."""
    if kind == "bytea":
        header = _HEADER(1, 0, _BYTEA, 1, 1)
        return lambda value: header + _LENGTH(len(value)) + value, blob_array
    if kind == "text":
        return lru_cache(1024)(lambda value: texts([value])), texts
    oid, size, item = _INTEGERS[kind]
    one = Struct("!iiIii" + item.format[1:]).pack
    return partial(one, 1, 0, oid, 1, 1, size), partial(integers, kind=kind)
