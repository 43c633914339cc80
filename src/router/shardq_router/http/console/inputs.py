"""Reading what people type into forms. Times are written as on the command line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from shardq_cluster.errors import Invalid, quoted
from shardq_cluster.values.typed_times import parse_duration, parse_instant

_INT32 = 2**31 - 1


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except ValueError as mistake:
        raise Invalid(f"{label}: {mistake}") from None


def span(text: str, label: str) -> timedelta:
    with _reading(label):
        return parse_duration(text)


def instant(text: str, label: str, *, past: bool = False) -> datetime:
    with _reading(label):
        return parse_instant(text, datetime.now(UTC), past=past)


def whole_number(text: str, label: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or int(text) > _INT32:
        raise Invalid(f"{label} is {quoted(text)}; write a whole number from 0 to {_INT32}")
    return int(text)


def number(text: str, label: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Invalid(f"{label} is {quoted(text)}; write a number such as 10 or 0.5") from None
