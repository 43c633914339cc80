"""Finds out whether calls may share a stream, without making any of them wait for the finding."""

from shardq._transport.calls import OK, Call
from shardq._transport.http2 import Http2


class Trials:
    """A proxy that buffers a request until its end would never pass on a stream that stays open.

    So a method's calls share streams only once an empty request on such a stream has been answered.
    """

    def __init__(self, http: Http2) -> None:
        self._http = http
        # By path. None after the first call, since a program that makes only one gains nothing.
        self._trials: dict[str, Call | None] = {}
        self._unanswered: list[Call] = []

    def count_unanswered(self) -> int:
        if self._unanswered:
            self._unanswered = [trial for trial in self._unanswered if not trial.status]
        return len(self._unanswered)

    def has_passed(self, path: str, room: float) -> bool:
        """`room` is how many more calls the wire may have at once."""
        if trial := self._trials.get(path):
            return trial.status is OK
        if path in self._trials and self.count_unanswered() < room and self._http.reuses_streams:
            trial = Call(path, b"")
            trial.shares_stream = True
            self._unanswered.append(trial)
            self._http.start(trial)
        self._trials[path] = trial
        return False
