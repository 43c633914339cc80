"""Counts and the API's enum values in words: `dead` for TASK_STATE_DEAD."""

from collections.abc import Sequence
from functools import cache
from typing import Any


@cache
def short_names(enum: Any) -> dict[int, str]:
    """By number, without the unspecified zero. `enum` is a descriptor."""
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {it.number: it.name.removeprefix(prefix).lower() for it in enum.values if it.number}


def numbers(enum: Any) -> dict[str, int]:
    return {name: number for number, name in short_names(enum).items()}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shards_named(names: Sequence[str]) -> str:
    *others, last = names
    return f"shards {', '.join(others)} and {last}" if others else f"shard {last}"


def shards_away(names: Sequence[str]) -> str:
    return f"{shards_named(names)} {'are' if len(names) > 1 else 'is'} out of reach"
