"""One call of a handler, from delivery until its settlement is answered."""

import threading
from collections.abc import Callable, Coroutine
from typing import Any

from shardq._model.task import Task
from shardq.v1.task_pb2 import Release, Settlement

_interrupting = threading.Lock()
# A lease that is older has been extended, unless the cluster is out of reach.
_FRESH_SECONDS = 4


def _is_void(task: Task) -> bool:
    return task.cancelled or task.lease_lost


class Job:
    __slots__ = (
        "_interrupt",
        "_interrupted",
        "call",
        "clock_started_at",
        "received_at",
        "seconds",
        "tasks",
        "traced",
        "warned_after",
    )

    def __init__(self, tasks: list[Task], received_at: float, traced: bool) -> None:
        self.tasks = tasks
        self.received_at = received_at
        self.traced = traced
        self.seconds = 0.0
        # Once it has begun in this process. It shows where a call that times out has got to.
        self.call: Coroutine[Any, Any, list[object]] | None = None
        # The `timeout` counts from here. None while the call waits for its process to start.
        self.clock_started_at: float | None = None
        # How long it had run when it was last logged as slow.
        self.warned_after = 0.0
        self._interrupt: Callable[[], object] | None = None
        self._interrupted = False

    @property
    def is_wanted(self) -> bool:
        """False once no outcome of the call could count."""
        return not all(map(_is_void, self.tasks))

    def is_leased_at(self, now: float) -> bool:
        """False if its leases may have lapsed, so that another worker may have its tasks."""
        fresh = now < self.received_at + _FRESH_SECONDS
        return fresh or all(_is_void(task) or now < task.lease_safe_until for task in self.tasks)

    def set_interrupt(self, interrupt: Callable[[], object]) -> None:
        """For a runner that can end the call. If the job is interrupted already, it does so now."""
        self._interrupt = interrupt
        if self._interrupted:
            interrupt()

    def withdraw_interrupt(self) -> bool:
        """False if it is too late."""
        with _interrupting:
            self._interrupt = None
            return not self._interrupted

    def interrupt(self) -> None:
        with _interrupting:
            self._interrupted = True
            interrupt = self._interrupt
        if interrupt:
            interrupt()

    def forget_call(self) -> None:
        """Kept until the settlement, a call's objects would age into costly garbage collections."""
        self.call = self._interrupt = None

    def releases(self) -> list[Settlement]:
        return [
            Settlement(lease_token=task.message.lease_token, release=Release())
            for task in self.tasks
        ]
