"""The worker's side of the process executor. A thread waits for each call that a child runs."""

import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from shardq._consumer.log import log
from shardq._worker.handler import Prepared
from shardq._worker.job import Job
from shardq._worker.processes.fork_server import Child, ForkServer
from shardq._worker.tracebacks import Portable, from_portable
from shardq.errors import FailedPrecondition
from shardq.v1.task_pb2 import Settlement

_STOP_HOOK_SECONDS = 10
# For the dependencies of a call that is cut short.
_CLEAN_UP_SECONDS = 2


class ProcessPool:
    """One handler's children. They start when first needed, and are reused."""

    def __init__(
        self,
        server: ForkServer,
        handler_index: int,
        max_memory: int | None,
        stop_worker: Callable[[bool], None],
        *,
        has_dependencies: bool,
    ) -> None:
        self._server = server
        self._handler_index = handler_index
        self._max_memory = max_memory
        self._stop_worker = stop_worker
        self._has_dependencies = has_dependencies
        self._idle: deque[Child] = deque()

    def call(self, job: Job) -> list[object]:
        """Each task's outcome. If the child dies, that is a failed attempt."""
        try:
            child = self._take_idle() or self._start_child(job)
        except _StartFailed as error:
            return [ChildProcessError(str(error))] * len(job.tasks)
        except OSError as error:
            return [ChildProcessError(f"cannot start a process: {error}")] * len(job.tasks)
        try:
            settlements, resident = self._exchange(child, job)
        except (EOFError, OSError):
            return [ChildProcessError(_cause_of_death(child))] * len(job.tasks)
        if not job.withdraw_interrupt():
            child.close()
        elif self._max_memory and resident > self._max_memory:
            log.info("a child process uses %d MiB, over the limit; replacing it", resident >> 20)
            _stop([child])
        else:
            self._idle.append(child)
        return [
            Prepared(Settlement.FromString(settlement), error and from_portable(error))
            for settlement, error in settlements
        ]

    def close(self) -> None:
        _stop(list(iter(self._take_idle, None)))

    def _take_idle(self) -> Child | None:
        with suppress(IndexError):
            while (child := self._idle.pop()).has_ended():
                child.close()
            return child
        return None

    def _start_child(self, job: Job) -> Child:
        """The time that the start hooks take does not count towards the handler's `timeout`."""
        job.clock_started_at = None
        child = self._server.start_child()
        job.set_interrupt(child.kill)
        try:
            kind, *details = self._receive(child, job)
        except EOFError:
            raise _StartFailed(_cause_of_death(child)) from None
        if kind == "failed":
            child.close()
            raise _StartFailed(f"a start hook failed in the handler's process:\n{details[0]}")
        job.clock_started_at = time.monotonic()
        return child

    def _exchange(self, child: Child, job: Job) -> tuple[list[tuple[bytes, Portable | None]], int]:
        gently = partial(child.interrupt, _CLEAN_UP_SECONDS)
        job.set_interrupt(gently if self._has_dependencies else child.kill)
        tasks = [task.message.SerializeToString() for task in job.tasks]
        child.channel.send("call", self._handler_index, tasks, job.traced)
        _, settlements, resident = self._receive(child, job)
        return settlements, resident

    def _receive(self, child: Child, job: Job) -> tuple[Any, ...]:
        while True:
            match child.channel.receive():
                case ("progress", token, data):
                    for task in job.tasks:
                        if task.message.lease_token == token:
                            task.report_progress(data)
                case ("output", token, data):
                    for task in job.tasks:
                        if task.message.lease_token == token:
                            # The child does not hear of a refusal, so that fails the task instead.
                            with suppress(FailedPrecondition):
                                task.on_emit(task, data)
                case ("stop worker", abandon):
                    self._stop_worker(abandon)
                case message:
                    return tuple(message)


class _StartFailed(Exception):
    pass


def _cause_of_death(child: Child) -> str:
    code = child.wait(_STOP_HOOK_SECONDS)
    child.close()
    if code is None:
        return "the handler's process was lost"
    if code >= 0:
        return f"the handler's process exited with {code}"
    return f"the handler's process was ended by signal {-code} ({signal.strsignal(-code)})"


def _stop(children: list[Child]) -> None:
    """They get some time for their stop hooks."""
    for child in children:
        with suppress(OSError):
            child.channel.send("stop")
    deadline = time.monotonic() + _STOP_HOOK_SECONDS
    for child in children:
        child.wait(max(deadline - time.monotonic(), 0.001))
        child.close()
