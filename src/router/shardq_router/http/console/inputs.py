"""Reading what people type into forms. Times are written as on the command line."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from shardq.protocol.durations import parse_duration
from shardq.protocol.sizes import parse_size
from shardq_cluster.errors import Invalid, InvalidField, quoted
from shardq_cluster.values.typed_times import parse_instant

_INT32 = 2**31 - 1


@contextmanager
def _reading(field: str) -> Iterator[None]:
    try:
        yield
    except ValueError as mistake:
        raise Invalid(str(mistake), field).within(field) from None


def span(text: str, field: str) -> timedelta:
    with _reading(field):
        return parse_duration(text)


def instant(text: str, field: str, *, past: bool = False) -> datetime:
    with _reading(field):
        return parse_instant(text, datetime.now(UTC), past=past)


def whole_number(text: str, field: str, most: int = _INT32) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text.strip()) or int(text) > most:
        raise InvalidField(field, f"is {quoted(text)}; write a whole number from 0 to {most}")
    return int(text)


def size(text: str, field: str) -> int:
    with _reading(field):
        return whole_number(str(parse_size(text)), field)


def number(text: str, field: str) -> float:
    try:
        return float(text)
    except ValueError:
        problem = f"is {quoted(text)}; write a number such as 10 or 0.5"
        raise InvalidField(field, problem) from None


def choice(text: str, field: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise InvalidField(field, f"is {quoted(text)}; must be one of {', '.join(choices)}")
    return text


def payload(text: str, field: str) -> bytes:
    """As typed, but for the line ends that browsers add. What looks like JSON must be JSON."""
    if text.lstrip().startswith(("{", "[")) and (mistake := mistake_in_json(text)):
        raise InvalidField(field, f"looks like JSON, but is not: {mistake}")
    return text.replace("\r\n", "\n").encode()


def mistake_in_json(text: str) -> str:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as mistake:
        return str(mistake)
    return ""


def _refuse_constant(word: str) -> None:
    raise ValueError(f"it has no {word}")


def headers(text: str, field: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in (header(line, field) for line in text.splitlines() if line.strip()):
        if found.setdefault(key, value) != value:
            raise InvalidField(field, f"has two values for {quoted(key)}; keep one")
    return found


def header(text: str, field: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise InvalidField(field, f"is {quoted(text)}; write it as name=value")
    return key.strip(), value.strip()


def name(text: str) -> str:
    """Spaces around it were pasted by accident, unless it is written as `as_typed` does."""
    text = text.strip()
    inner = _unquoted(text)
    return inner if inner is not None and _needs_quotes(inner) else text


def as_typed(value: str) -> str:
    """As a JSON string, if a field or `name` would change it."""
    return json.dumps(value, ensure_ascii=False) if _needs_quotes(value) else value


def _needs_quotes(value: str) -> bool:
    return not value or not value.isprintable() or name(value) != value


def _unquoted(text: str) -> str | None:
    if not text.startswith('"'):
        return None
    try:
        inner: str = json.loads(text)
        # An escape can spell half of a surrogate pair, which is no text.
        inner.encode()
    except ValueError:
        return None
    return inner
