"""The leader's only source of time."""

from typing import Protocol


class Clock(Protocol):
    def now(self) -> int:
        """Microseconds since 1970."""

    def monotonic(self) -> float:
        """Seconds since some fixed moment, whatever happens to the time of day."""
