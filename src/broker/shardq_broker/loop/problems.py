"""What is wrong with this node, in sentences for operators."""

import logging
from collections.abc import Callable
from math import inf

log = logging.getLogger(__name__)


class Problems:
    """At most one of each kind. A kind is a short word, which labels the problem's metric."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._reported: dict[str, tuple[str, float]] = {}

    def report(self, kind: str, text: str, seconds: float = inf) -> None:
        """It lasts for so long, or until it is reported with an empty text."""
        if not text:
            self._reported.pop(kind, None)
            return
        if text != self.by_kind().get(kind):
            log.warning("%s", text)
        self._reported[kind] = text, self._monotonic() + seconds

    def clear(self) -> None:
        """Forget those that last until further notice, whose reporters ended with the term."""
        self._reported = {kind: each for kind, each in self._reported.items() if each[1] < inf}

    def by_kind(self) -> dict[str, str]:
        if not self._reported:
            return {}
        now = self._monotonic()
        return {kind: text for kind, (text, until) in self._reported.items() if until > now}
