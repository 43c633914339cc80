"""A timer for a time that is put off again and again, and seldom reached."""

import asyncio
import math
import time
from collections.abc import Callable


class Deadline:
    """Putting it off costs no timer of the event loop. It is never early."""

    def __init__(self, on_reached: Callable[[], object]) -> None:
        self._on_reached = on_reached
        self._at = self._looks_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds
        if self._at < self._looks_at:
            self._look_later()

    def clear(self) -> None:
        self._at = math.inf

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look_later(self) -> None:
        self.close()
        self._looks_at = self._at
        # The event loop rounds its timers to milliseconds.
        seconds = self._at - time.monotonic() + 0.0005
        self._timer = asyncio.get_running_loop().call_later(seconds, self._look)

    def _look(self) -> None:
        self._looks_at = math.inf
        if self._at <= time.monotonic():
            self.clear()
            self._on_reached()
        elif self._at < math.inf:
            self._look_later()
