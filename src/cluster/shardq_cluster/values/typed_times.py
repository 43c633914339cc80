"""Instants as people type them, and spans as they read them. What is ambiguous is refused."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from shardq.protocol.durations import exact_span as exact_span
from shardq.protocol.durations import is_duration_with_units, parse_duration

_NAMED_ZONE = re.compile(r"(.*\d)\s+([A-Za-z][\w/+-]*)")


def parse_instant(text: str, now: datetime, *, past: bool = False) -> datetime:
    """ISO 8601 with an offset or a zone's name, `now`, `in 2h` or `2h ago`.

    A duration alone counts from now: backwards if `past`.
    """
    text = text.strip()
    if text.lower() == "now":
        return now
    span = text.removeprefix("in ").removesuffix(" ago")
    backwards = text.endswith(" ago") or (past and not text.startswith("in "))
    try:
        # A bare number could be a year, a date or a Unix time.
        if is_duration_with_units(span):
            return now - parse_duration(span) if backwards else now + parse_duration(span)
        return _calendar_instant(text).astimezone(UTC)
    except OverflowError:
        raise ValueError(f"{text!r:.60} is outside the years 1 to 9999") from None


def _calendar_instant(text: str) -> datetime:
    named = _NAMED_ZONE.fullmatch(text)
    try:
        instant = datetime.fromisoformat((named[1] if named else text).upper())
    except ValueError:
        raise ValueError(
            f"{text!r:.60} is not a time; write one like 2027-03-01T09:00Z, "
            "'2027-03-01 09:00 Europe/Berlin', 'in 2h' or '2h ago'"
        ) from None
    if instant.tzinfo:
        if named:
            raise ValueError(f"{text!r:.60} has both an offset and a time zone; give one")
        return instant
    if not named:
        written = instant.isoformat()
        raise ValueError(
            f"{text!r:.60} has no time zone; write {written}Z for UTC, "
            f"{written}+01:00 or '{written} Europe/Berlin'"
        )
    instant = instant.replace(tzinfo=_zone(named[2]))
    if instant.utcoffset() != instant.replace(fold=1).utcoffset():
        raise ValueError(
            f"{text!r:.60} is skipped or repeated when the clocks change; give an offset instead"
        )
    return instant


def _zone(name: str) -> ZoneInfo:
    # Abbreviations such as EST are either ambiguous or blind to daylight saving.
    if name.upper() in ("UTC", "Z"):
        return ZoneInfo("UTC")
    refusal = ValueError(f"{name!r:.60} is not a time zone; write UTC or a name like Europe/Berlin")
    if "/" not in name:
        raise refusal
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise refusal from None


def rough_span(span: timedelta) -> str:
    """Rounded to its two largest units."""
    seconds = span.total_seconds()
    step = 3600 if seconds >= 86_400 else 60 if seconds >= 3600 else 1
    return exact_span(timedelta(seconds=round(seconds / step) * step))
