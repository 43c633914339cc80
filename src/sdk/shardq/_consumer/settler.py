"""Sends a consumer's settlements in batches, and repeats them until they are answered."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from shardq import errors
from shardq._client.clients import Client
from shardq._client.consuming import rejection, settle_in_parts, substitutes_for_rejected
from shardq._consumer.emitter import Emitter
from shardq._consumer.log import log
from shardq._consumer.threads import Work
from shardq._transport.gathering import BATCHES_IN_FLIGHT, STRAGGLER_SECONDS
from shardq._transport.runtimes import finish
from shardq._transport.splitting import is_too_large
from shardq.v1.task_pb2 import SETTLE_OUTCOME_STALE, Settlement, SettleResult
from shardq.v1.task_service_pb2 import SettleResponse

# What some settlements are for: a worker's job, or a stream's task.
T = TypeVar("T")
Settling: TypeAlias = list[tuple[T, list[Settlement]]]
# Called after each try at sending them, with whether it was answered.
OnSettled: TypeAlias = Callable[[Settling[T], bool], None]
_Queued: TypeAlias = tuple[OnSettled[Any], object, list[Settlement]]

# Long enough for a router to wait out a shard that is away, and say so.
_ATTEMPT_SECONDS = 15
_REFUSALS = (errors.InvalidArgument, errors.PermissionDenied, errors.FailedPrecondition)


class Watcher(Protocol):
    """Hears of the cluster's answers, before any `OnSettled` does."""

    def on_refused(self, substitutes: Sequence[Settlement]) -> None:
        """These failures are sent in place of settlements that were rejected."""

    def on_answered(
        self, sent: Sequence[Settlement], results: Sequence[SettleResult], repeated: bool
    ) -> None: ...


class Settler:
    def __init__(
        self, client: Client, submit: Callable[[Work], None], watcher: Watcher | None = None
    ) -> None:
        # A task is settled only once this has stored its output.
        self.emitter = Emitter(client, submit)
        self._watcher = watcher
        self._client = client
        self._submit = submit
        self._lock = threading.Lock()
        self._open: list[_Queued] = []
        self._recent: deque[threading.Event] = deque(maxlen=BATCHES_IN_FLIGHT)
        self._unanswered: list[_Queued] = []
        self._repeating = False

    def add(self, on_settled: OnSettled[T], subject: T, settlements: list[Settlement]) -> None:
        entry = on_settled, subject, settlements
        if self.emitter.is_used:
            on_delay = partial(on_settled, [(subject, settlements)], False)
            self.emitter.settle_later(settlements, partial(self._add_after_output, entry), on_delay)
        else:
            self._add(entry)

    def repeat_unanswered(self) -> None:
        """One repeat at a time, so that a shard that is down ties up one thread."""
        self.emitter.repeat_unanswered()
        if self._unanswered and not self._repeating:
            self._repeating = True
            self._submit(self._repeat)

    def _add_after_output(self, entry: _Queued, settlements: list[Settlement]) -> None:
        on_settled, subject, meant = entry
        if substitutes := [it for it, own in zip(settlements, meant, strict=True) if it is not own]:
            self._note_refused(substitutes)
        self._add((on_settled, subject, settlements))

    def _add(self, entry: _Queued) -> None:
        with self._lock:
            self._open.append(entry)
            first = len(self._open) == 1
        if first:
            self._submit(self._send_open)

    def _note_refused(self, substitutes: list[Settlement]) -> None:
        if self._watcher:
            self._watcher.on_refused(substitutes)
        else:
            log.warning("%d tasks die, as %r", len(substitutes), substitutes[0].fail.error)

    def _send_open(self) -> None:
        if len(self._recent) == BATCHES_IN_FLIGHT:
            self._recent[0].wait(STRAGGLER_SECONDS)
        answered = threading.Event()
        with self._lock:
            entries, self._open = self._open, []
            self._recent.append(answered)
        self._send(entries, repeated=False)
        answered.set()

    def _repeat(self) -> None:
        with self._lock:
            entries, self._unanswered = self._unanswered, []
        self._send(entries, repeated=True)
        self._repeating = False

    def _send(self, entries: list[_Queued], *, repeated: bool) -> None:
        answered, settlements = True, [each for _, _, some in entries for each in some]
        try:
            stale = self._deliver(settlements, repeated)
        except errors.Error as error:
            if not repeated:
                log.warning("cannot settle %d tasks yet: %s", len(settlements), error)
            answered = False
        else:
            if stale and not repeated:
                log.warning("%d tasks lost their leases before they were settled", stale)
        by_callback = defaultdict(list)
        for on_settled, subject, some in entries:
            by_callback[on_settled].append((subject, some))
        for on_settled, ended in by_callback.items():
            on_settled(ended, answered)
        if not answered:
            with self._lock:
                self._unanswered += entries

    def _deliver(self, settlements: list[Settlement], repeated: bool) -> int:
        """Returns how many were stale."""
        results = self._ask(settlements)
        if self._watcher:
            self._watcher.on_answered(settlements, results, repeated)
        if substitutes := substitutes_for_rejected(settlements, results):
            self._note_refused(substitutes)
            answers = self._ask(substitutes)
            if self._watcher:
                self._watcher.on_answered(substitutes, answers, repeated)
        return [result.outcome for result in results].count(SETTLE_OUTCOME_STALE)

    def _ask(self, settlements: Sequence[Settlement]) -> list[SettleResult]:
        """A request that is refused as a whole is halved until the refused settlement is alone."""
        results: list[SettleResult] = []
        for _, answer in settle_once(self._client, settlements, _is_refusal):
            if not isinstance(answer, errors.Error):
                results += answer.results
            elif _is_refusal(answer):
                results.append(rejection(answer))
            else:
                raise answer
        return results


def _is_refusal(answer: object) -> bool:
    return isinstance(answer, _REFUSALS)


def settle_once(
    client: Client,
    settlements: Sequence[Settlement],
    is_refusal: Callable[[object], bool] = is_too_large,
) -> list[tuple[Sequence[Settlement], SettleResponse | errors.Error]]:
    """A failure in one part does not keep the later ones, for healthy shards, from being sent."""
    connection = client.caller.connection()
    send = partial(connection.attempt, seconds=_ATTEMPT_SECONDS)

    async def send_all() -> list[Any]:
        parts = settle_in_parts(connection, settlements, send, is_refusal)
        return [answered async for answered in parts]

    return finish(send_all())
