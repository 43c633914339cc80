"""Sends rows to the cluster, and says what became of each."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shardq import errors
from shardq._client.caller import Caller
from shardq._relay.rows import Row, batch_of, item_of
from shardq._transport.runtimes import finish
from shardq.protocol.reasons import Reason
from shardq.v1 import task_service_pb2 as api

_CALL_SECONDS = 30
_PROBE_SECONDS = 2


class Fate(enum.Enum):
    FORWARDED = enum.auto()
    # There is no such task to cancel or reschedule.
    DROPPED = enum.auto()
    REFUSED = enum.auto()
    # The rest are sent again later.
    FULL = enum.auto()
    UNREACHABLE = enum.auto()
    POSTPONED = enum.auto()


SENT_AGAIN = (Fate.FULL, Fate.UNREACHABLE, Fate.POSTPONED)

# Any other reason that this release knows is a refusal for good.
_FATES: dict[str, Fate] = {
    Reason.NOT_FOUND: Fate.DROPPED,
    Reason.QUEUE_FULL: Fate.FULL,
    Reason.UNAVAILABLE: Fate.UNREACHABLE,
    Reason.DEADLINE_EXCEEDED: Fate.UNREACHABLE,
    Reason.UNAUTHENTICATED: Fate.UNREACHABLE,
    Reason.INTERNAL: Fate.POSTPONED,
    Reason.UNIMPLEMENTED: Fate.POSTPONED,
    Reason.OVERLOADED: Fate.POSTPONED,
    Reason.QUEUE_BEING_DELETED: Fate.POSTPONED,
    Reason.UPGRADE_NEEDED: Fate.POSTPONED,
    Reason.STILL_LEASED: Fate.POSTPONED,
    Reason.PARENT_RUNNING: Fate.POSTPONED,
}
# A whole request can fail for these because of one row.
_OF_ONE_ROW = (Reason.INVALID_ARGUMENT, Reason.REQUEST_TOO_LARGE, Reason.INTERNAL)


class Answer(NamedTuple):
    fate: Fate
    message: str = ""


BEHIND = Answer(Fate.POSTPONED, "it waits behind an earlier call")
_FORWARDED = Answer(Fate.FORWARDED)
_UNSENT = Answer(Fate.POSTPONED, "the relay lost its lease or the cluster before it was sent")


async def send(
    caller: Caller, rows: Sequence[Row], may_send: Callable[[], bool] = lambda: True
) -> dict[Row, Answer]:
    """Rows of one kind, in order. What one of them causes, no other suffers."""
    answers, items = {}, {}
    for row in rows:
        try:
            items[row] = item_of(row)
        except Exception as error:
            answers[row] = unreadable(error)
    unsent = [list(items)]
    # Subjects with a row that will be sent again.
    stopped: set[str] = set()
    while unsent:
        part = unsent.pop()
        if stopped:
            answers.update((row, BEHIND) for row in part if row.subject in stopped)
            part = [row for row in part if row.subject not in stopped]
        if not part:
            continue
        outcome = await _try(caller, part, items) if may_send() else dict.fromkeys(part, _UNSENT)
        if isinstance(outcome, dict):
            answers |= outcome
            if unsent:
                stopped.update(row.subject for row in part if outcome[row].fate in SENT_AGAIN)
        else:
            unsent += reversed(outcome)
    return answers


def probe(caller: Caller, seconds: float) -> None:
    """Raises unless a router answers and knows the token."""
    finish(caller.call(api.EnqueueRequest(), seconds))


def trouble_with(caller: Caller) -> str:
    """Why nothing can be sent, or "". It returns well within a lease."""
    try:
        probe(caller, _PROBE_SECONDS)
    except errors.Error as error:
        return str(error) or type(error).__name__
    return ""


def unreadable(cause: object) -> Answer:
    return Answer(Fate.REFUSED, f"the row is not a valid call: {cause}")


async def _try(
    caller: Caller, rows: list[Row], items: dict[Row, Any]
) -> dict[Row, Answer] | list[list[Row]]:
    """The rows' answers, or else the smaller parts to send in their place."""
    connection, request = caller.connection(), batch_of(rows, map(items.get, rows))
    if len(rows) > 1 and not connection.size_limit.allows(request):
        return _halves(rows)
    try:
        # The client's own retries could outlast the relay's lease.
        response = await connection.attempt(request, _CALL_SECONDS)
    except errors.Error as error:
        if len(rows) > 1 and error.reason in _OF_ONE_ROW:
            return _halves(rows)
        queues = sorted({row.queue for row in rows})
        if len(queues) > 1 and isinstance(error, errors.PermissionDenied):
            some = set(queues[::2])
            return [[row for row in rows if (row.queue in some) == side] for side in (True, False)]
        # Only a result can say that there is no such task. A proxy's NOT_FOUND is about the path.
        reason = "" if isinstance(error, errors.NotFound) else error.reason
        return dict.fromkeys(rows, _answer_of_refusal(reason, str(error) or type(error).__name__))
    return {
        row: _answer_to(row, result) for row, result in zip(rows, response.results, strict=True)
    }


def _halves(rows: list[Row]) -> list[list[Row]]:
    return [rows[: len(rows) // 2], rows[len(rows) // 2 :]]


def _answer_to(row: Row, result: Any) -> Answer:
    if not (result.error or result.reason):
        return _FORWARDED
    if result.reason == Reason.NOT_FOUND and row.action == "signal":
        # The row is the only copy of its data.
        return Answer(Fate.REFUSED, result.error)
    return _answer_of_refusal(result.reason, result.error)


def _answer_of_refusal(reason: str, message: str) -> Answer:
    """A call is given up only for a reason that is known to last. An older node sends none."""
    lasts = reason in Reason.__members__
    return Answer(_FATES.get(reason, Fate.REFUSED if lasts else Fate.POSTPONED), message)
