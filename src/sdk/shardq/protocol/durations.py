"""Durations as people type them. What could mean two things is refused."""

import re
from datetime import timedelta
from decimal import Decimal

_UNITS = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.000001": "us",
        "0.001": "ms millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
        "604800": "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:\d{1,20}(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)\s*")
_ISO_DURATION = re.compile(
    rf"P(?=.)(?:{_NUMBER}[WD])*(?:T(?:{_NUMBER}[HMS])+)?",
    re.IGNORECASE,
)
_LONGEST_SECONDS = 10_000 * 365 * 86_400


def parse_duration(text: str) -> timedelta:
    """`90s`, `2h30m`, `3 days`, `PT1.5H`, or a number of seconds."""
    seconds = _seconds(text.strip())
    if seconds is None:
        raise ValueError(
            f"{text!r:.60} is not a duration; write one like 90s, 2h30m, 3d or PT2H "
            "(units: ms, s, m, h, d, w)"
        )
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f"{text!r:.60} is too long; the limit is 10,000 years")
    return timedelta(microseconds=round(seconds * 1_000_000))


def is_duration_with_units(text: str) -> bool:
    return not re.fullmatch(_NUMBER, text) and _seconds(text) is not None


def exact_span(span: timedelta) -> str:
    """As it could be typed: `2h30m`, `0.25s`."""
    rest, parts = span.total_seconds(), []
    for unit, seconds in (("d", 86_400), ("h", 3600), ("m", 60)):
        count, rest = divmod(rest, seconds)
        if count:
            parts.append(f"{count:.0f}{unit}")
    if rest or not parts:
        parts.append(f"{rest:.6f}".rstrip("0").rstrip(".") + "s")
    return "".join(parts)


def _seconds(text: str) -> Decimal | None:
    if re.fullmatch(_NUMBER, text):
        return Decimal(text)
    if _ISO_DURATION.fullmatch(text):
        text = text[1:].lower().replace("t", "")
    parts = _PART.findall(text)
    # A capital M is months to some and minutes to others.
    known = all(unit != "M" and unit.lower() in _UNITS for _, unit in parts)
    if not parts or not known or _PART.sub("", text):
        return None
    return sum((Decimal(count) * _UNITS[unit.lower()] for count, unit in parts), Decimal())
