"""Failed attempts: what went wrong in each, and whether the cluster then made its task dead."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from typing import NamedTuple

from shardq._consumer.log import log
from shardq._model import propagation
from shardq._model.outcomes import Outcome, Retry, error_behind, is_chosen_death
from shardq._model.task import Task
from shardq._worker import sentry
from shardq._worker.context import CallContexts, running_tasks
from shardq._worker.handler import Handler, Prepared
from shardq._worker.tracebacks import raised_here
from shardq.errors import InvalidArgument
from shardq.v1 import task_pb2 as api


@dataclass
class Failure:
    handler: Handler
    task: Task
    error: BaseException
    sent: api.Fail


class Report(NamedTuple):
    """What a hook is called with, and in."""

    task: Task
    error: BaseException
    final: bool
    context: Context


def error_in(outcome: object, sent: api.Fail) -> BaseException:
    if isinstance(outcome, type) and issubclass(outcome, Outcome):
        with suppress(Exception):
            outcome = outcome()
    error = outcome.error if isinstance(outcome, Prepared) else error_behind(outcome)
    if error is not None:
        return error
    # The call ended well, but its result cannot be stored.
    return raised_here(InvalidArgument(sent.error))


class Failures:
    """Each is reported once, when its settlement is answered: only that shows a death."""

    def __init__(
        self,
        contexts: CallContexts,
        held: Callable[[], Iterable[tuple[Handler, Task]]],
        on_report: Callable[[Report], None],
    ) -> None:
        self._contexts = contexts
        self._held = held
        self._on_report = on_report
        # By lease token.
        self._unanswered: dict[str, Failure] = {}

    def note(self, handler: Handler, task: Task, outcome: object, sent: api.Fail) -> None:
        failure = Failure(handler, task, error_in(outcome, sent), sent)
        self._unanswered[task.message.lease_token] = failure

    def on_refused(self, substitutes: Sequence[api.Settlement]) -> None:
        sent = {each.lease_token: each.fail for each in substitutes}
        for handler, task in self._held():
            if fail := sent.get(task.message.lease_token):
                self.note(handler, task, None, fail)

    def on_answered(
        self, sent: Sequence[api.Settlement], results: Sequence[api.SettleResult], repeated: bool
    ) -> None:
        for settlement, result in zip(sent, results, strict=True) if self._unanswered else ():
            is_over = result.outcome != api.SETTLE_OUTCOME_REJECTED
            if is_over and (failure := self._unanswered.pop(settlement.lease_token, None)):
                self._report(failure, _is_final(failure, result.outcome, repeated))

    def report_unanswered(self) -> None:
        """For a worker that stops without the cluster. Their leases will lapse."""
        for token in self._unanswered.copy():
            if failure := self._unanswered.pop(token, None):
                self._report(failure, failure.task.last_attempt)

    def _report(self, failure: Failure, final: bool) -> None:
        context = self._contexts.new()
        context.run(running_tasks.set, [failure.task])
        context.run(propagation.restore, failure.handler.propagated, [failure.task.message])
        context.run(_log, failure, final)
        self._on_report(Report(failure.task, failure.error, final, context))


def _is_final(failure: Failure, outcome: int, repeated: bool) -> bool:
    """A lease that had lapsed has cost its attempt too. A repeat is stale if the first applied."""
    if outcome == api.SETTLE_OUTCOME_CANCELLED:
        return False
    has_applied = outcome == api.SETTLE_OUTCOME_APPLIED or repeated
    return failure.task.last_attempt or (failure.sent.permanent and has_applied)


def _log(failure: Failure, final: bool) -> None:
    task, error = failure.task, failure.error
    # The lines before it may quote a payload or a response.
    summary = failure.sent.error.rpartition("\n")[2]
    shown: BaseException | None = error
    if final and not is_chosen_death(error):
        level = logging.ERROR
        if not error.__traceback__:
            error = shown = raised_here(Retry(summary) if isinstance(error, Retry) else error)
        if sentry.is_on():
            shown = sentry.capture(error, task)
    else:
        level = logging.INFO if isinstance(error, Retry) else logging.WARNING
        shown = None if isinstance(error, Outcome) else error
    ending = ", and is dead" if level == logging.ERROR else ""
    log.log(
        level,
        f"task %r in %s failed on attempt %d{ending}: %r",
        task.key,
        task.queue,
        task.attempt,
        summary,
        exc_info=shown,
    )
