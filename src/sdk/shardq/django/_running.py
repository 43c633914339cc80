"""The handler that runs Django's tasks."""

from contextlib import suppress
from typing import Any

from shardq._client.consuming import default_worker_name
from shardq._codec import encode
from shardq._model.outcomes import Done, Fail, Outcome, Retry, failure_of, unusable
from shardq._model.task import Task
from shardq.django import _results as results
from shardq.django._client import client
from shardq.django._framework import base, normalize_json, signals
from shardq.errors import Error, InvalidArgument

_Status = base.TaskResultStatus


def run_task(task: Task[bytes]) -> Done:
    """Async tasks run from this thread too, so that their queries use its connection."""
    attempt = {"started_at": results.now().isoformat(), "worker": default_worker_name()}
    result = _started(task, attempt["worker"])
    task.report_progress(attempt)
    sender = type(result.task.get_backend())
    signals.task_started.send_robust(sender, task_result=result)
    try:
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        value, data = _encoded(result.task.call(*context, *result.args, **result.kwargs))
    except BaseException as error:
        results.update(result, status=_Status.READY)
        if isinstance(error, Fail | Retry) or not isinstance(error, Outcome):
            failure = failure_of(error)
            result.errors.append(results.error_from(failure.error, failure.error_type))
            if isinstance(error, Fail) or _is_last_attempt(task):
                _finish(result, _Status.FAILED)
        elif isinstance(error, Done):
            _finish(result, _Status.SUCCESSFUL)
        # Django's own receiver logs the exception that is being handled.
        signals.task_finished.send_robust(sender, task_result=result)
        raise
    results.update(result, _return_value=value)
    _finish(result, _Status.SUCCESSFUL)
    signals.task_finished.send_robust(sender, task_result=result)
    return Done(data, headers=attempt)


def _started(task: Task[bytes], worker: str) -> Any:
    stored = task
    # A delivery does not carry earlier attempts, and a token need not be allowed to read them.
    if task.attempt > 1:
        with suppress(Error):
            stored = client.get(task.queue, task.key, group=task.group)
    result, now = results.result_of(stored), results.local(results.now())
    results.update(
        result,
        status=_Status.RUNNING,
        started_at=result.started_at if stored.history else now,
        last_attempted_at=now,
        worker_ids=[*result.worker_ids[: task.attempt - 1], worker],
    )
    return result


def _encoded(returned: object) -> tuple[object, bytes]:
    """A value that cannot be stored is final: another attempt would only repeat the work."""
    if isinstance(returned, Outcome):
        raise returned
    try:
        value = normalize_json(returned)
        return value, encode(value, "the return value")
    except (TypeError, ValueError, InvalidArgument) as error:
        raise unusable(f"the task ran, but its return value cannot be stored: {error}") from error


def _finish(result: Any, status: Any) -> None:
    results.update(result, status=status, finished_at=results.local(results.now()))


def _is_last_attempt(task: Task[bytes]) -> bool:
    most = task.max_attempts
    if most is None:
        with suppress(Error):
            most = client.get_queue(task.queue).max_attempts
    return bool(most and task.attempt >= most)
