"""Tells Sentry of deaths, if the program has set it up. Its SDK makes no event of a log line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from shardq._model.task import Task
from shardq._worker.tracebacks import copy_of

# Django logs each task that ends as failed, and version 2 of Sentry's SDK makes an event of that.
_DJANGO_LOGGERS = ("django.tasks", "django_tasks")

# What each task's call has told Sentry, such as its user and its breadcrumbs.
_scopes: WeakKeyDictionary[Task, Any] = WeakKeyDictionary()


def is_on() -> bool:
    is_initialized = getattr(sys.modules.get("sentry_sdk"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


@contextmanager
def isolating(tasks: list[Task]) -> Iterator[None]:
    """Calls would otherwise share one scope, and an event would have another task's user."""
    with sys.modules["sentry_sdk"].isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.add_event_processor(_unless_djangos)
        if len(tasks) == 1:
            _describe(tasks[0], scope)
        _scopes.update(dict.fromkeys(tasks, scope))
        yield


def _unless_djangos(event: dict[str, Any], _: object) -> dict[str, Any] | None:
    return None if event.get("logger") in _DJANGO_LOGGERS else event


def capture(error: BaseException, task: Task | None = None) -> BaseException:
    """Sentry sends an exception only once, and the tasks of a batch share theirs. So this sends a
    copy, and returns it: a log line that has the copy adds no second event.
    """
    error = copy_of(error)
    vars(error).pop("_handled_by_sentry", None)
    sentry = sys.modules["sentry_sdk"]
    scope = _scopes[task].fork() if task and task in _scopes else sentry.Scope()
    if task:
        _describe(task, scope)
        # Time-outs and crashes look alike in every queue.
        scope.fingerprint = ["{{ default }}", task.queue]
    sentry.capture_exception(error, scope=scope)
    return error


def _describe(task: Task, scope: Any) -> None:
    names = {name: getattr(task, name) for name in ("queue", "key", "group", "tenant")}
    for name, value in names.items():
        if value:
            scope.set_tag(f"shardq.{name}", value)
    scope.set_context("shardq", {**names, "id": task.id, "attempt": task.attempt})
