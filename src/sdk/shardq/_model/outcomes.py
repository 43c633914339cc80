"""How a handler says what became of its task, and the settlement for each way."""

import traceback
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from shardq._codec import encode
from shardq._model import propagation, tracing
from shardq._model.messages import build
from shardq._model.new_task import NewTask, message_of
from shardq._model.times import Span
from shardq.errors import InvalidArgument
from shardq.limits import MAX_BATCH, MAX_ERROR_BYTES, MAX_REQUEST_BYTES
from shardq.v1 import task_pb2 as api

_UNCHANGED: Any = object()
_NOTHING = api.Complete()
_MOST_COMPLETION_BYTES = MAX_REQUEST_BYTES // 2
_ELISION = b"\n...\n"


class Outcome(BaseException):
    """Return one from a handler, or raise it from any depth."""

    # Unless a subclass says otherwise it is a failed attempt, as any exception is.
    _fail = api.Fail()
    # False for a death that the task's code did not ask for. `_cause` may say what went wrong.
    _is_chosen = True
    _cause: BaseException | None = None

    def to_settlement(self, token: str) -> api.Settlement:
        settlement = api.Settlement(lease_token=token, fail=self._fail)
        settlement.fail.MergeFrom(failure_of(self))
        return settlement


class Done(Outcome, Exception):
    """Like returning `result`, with headers, or with tasks that are enqueued in the same commit."""

    def __init__(
        self,
        result: object = None,
        *,
        follow_ups: Iterable[NewTask] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.result = result
        self._follow_ups = [message_of(task) for task in follow_ups]
        self._headers = headers
        self._trace = tracing.present_context()
        self._propagated = propagation.in_this_call() if self._follow_ups else {}

    def with_result(self, result: object) -> "Done":
        other = Done(result, headers=self._headers)
        other._follow_ups, other._trace = self._follow_ups, self._trace
        other._propagated = self._propagated
        return other

    def carrying(self, headers: Mapping[str, str]) -> "Done":
        """Its follow-ups also get these, unless they have their own."""
        if not self._follow_ups:
            return self
        other = Done(self.result, headers=self._headers)
        other._follow_ups, other._trace = self._follow_ups, self._trace
        other._propagated = {**headers, **self._propagated}
        return other

    def to_settlement(self, token: str) -> api.Settlement:
        complete = build(
            api.Complete,
            result=_encoded(self.result),
            headers=self._headers,
            follow_ups=self._follow_ups,
        )
        if len(complete.follow_ups) > MAX_BATCH or complete.ByteSize() > _MOST_COMPLETION_BYTES:
            raise InvalidArgument(f"the follow-ups are over the limit of {MAX_BATCH} or 32 MiB")
        for task in complete.follow_ups:
            tracing.stamp(task.headers, self._trace)
            propagation.add_missing(task, self._propagated)
        return api.Settlement(lease_token=token, complete=complete)


class Retry(Outcome, Exception):
    """A failed attempt. The next comes after `delay`, or else the queue's backoff."""

    def __init__(self, error: str = "", *, delay: Span | None = None) -> None:
        super().__init__(error)
        self._fail = build(api.Fail, retry_delay=delay)


class Fail(Outcome, Exception):
    """Failed for good: the task is dead, whatever attempts it has left."""

    _fail = api.Fail(permanent=True)


def uncaught(error: str, cause: BaseException | None = None) -> Fail:
    """A death that the task's code did not choose, so by default its group waits."""
    fail = _unchosen(error, cause)
    fail._fail = api.Fail(permanent=True, uncaught=True)  # noqa: SLF001
    return fail


def unusable(error: str) -> Fail:
    """The work is done, so its group goes on, but its result cannot be stored."""
    return _unchosen(error, InvalidArgument(error))


def _unchosen(error: str, cause: BaseException | None) -> Fail:
    fail = Fail(error)
    fail._is_chosen, fail._cause = False, cause  # noqa: SLF001
    return fail


def is_chosen_death(error: BaseException) -> bool:
    return isinstance(error, Fail) and error._is_chosen  # noqa: SLF001


def error_behind(outcome: object) -> BaseException | None:
    """What went wrong, if the outcome says that anything did."""
    if not isinstance(outcome, BaseException) or isinstance(outcome, Done | RunAgain):
        return None
    cause = outcome._cause if isinstance(outcome, Outcome) else None  # noqa: SLF001
    return outcome if cause is None else cause


class NotNow(Outcome, Exception):
    """Hand the task back for `delay`, at no cost in attempts."""

    def __init__(self, *, delay: Span = 1) -> None:
        self._release = build(api.Release, delay=delay)

    def to_settlement(self, token: str) -> api.Settlement:
        return api.Settlement(lease_token=token, release=self._release)


class RunAgain(Outcome, Exception):
    """This run succeeded. Start another later, with fresh attempts and maybe a new payload."""

    def __init__(
        self,
        *,
        delay: Span | None = None,
        due_time: datetime | None = None,
        payload: object = _UNCHANGED,
    ) -> None:
        data = None if payload is _UNCHANGED else encode(payload, "the payload")
        self._again = build(api.RunAgain, delay=delay, due_time=due_time, payload=data)

    def to_settlement(self, token: str) -> api.Settlement:
        return api.Settlement(lease_token=token, reschedule=self._again)


class Park(Outcome):
    """Hold no worker until a signal or the `timeout`; then the handler is called again.

    Waiting is not a failure, so unlike the other outcomes `except Exception` does not catch it.
    """

    def __init__(self, *, timeout: Span | None = None) -> None:
        self._park = build(api.Park, timeout=timeout)

    def to_settlement(self, token: str) -> api.Settlement:
        return api.Settlement(lease_token=token, park=self._park)


def carrying_on(variables: propagation.Variables, task: api.Task, outcome: object) -> object:
    """For a task that no worker runs. Its follow-ups get its own values before the present ones,
    which may be those of another task that was received with it."""
    if not (variables and isinstance(outcome, Done)):
        return outcome
    present = propagation.present_headers(variables)
    return outcome.carrying(present | propagation.carried_by(variables, task))


def settlement_for(token: str, outcome: object) -> api.Settlement:
    """`outcome` is what a handler returned or raised. One that cannot be sent kills the task:
    another attempt would repeat the work and end the same way."""
    if outcome is None:
        return api.Settlement(lease_token=token, complete=_NOTHING)
    try:
        if isinstance(outcome, Outcome):
            return outcome.to_settlement(token)
        if isinstance(outcome, BaseException):
            return api.Settlement(lease_token=token, fail=failure_of(outcome))
        if isinstance(outcome, type) and issubclass(outcome, Outcome):
            return outcome().to_settlement(token)
        return api.Settlement(lease_token=token, complete=api.Complete(result=_encoded(outcome)))
    except (Exception, SystemExit) as error:
        return Fail(str(error)).to_settlement(token)


def _encoded(result: object) -> bytes:
    return b"" if result is None else encode(result, "the result")


def failure_of(error: BaseException) -> api.Fail:
    kind = type(error)
    return api.Fail(error=describe(error), error_type=f"{kind.__module__}.{kind.__qualname__}")


def describe(error: BaseException) -> str:
    """With its traceback if it was raised. Too long a text loses its middle, not its last line."""
    unraised = isinstance(error, Outcome) and not error.__traceback__
    text = str(error) if unraised else "".join(traceback.format_exception(error)).rstrip()
    data = text.encode(errors="backslashreplace")
    if len(data) > MAX_ERROR_BYTES:
        half = (MAX_ERROR_BYTES - len(_ELISION)) // 2
        data = data[:half] + _ELISION + data[-half:]
    return data.decode(errors="ignore")
