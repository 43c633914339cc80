"""Runs a task that may be killing its workers by itself, so that no other loses an attempt."""

import time
from collections import deque
from collections.abc import Sequence

from shardq._worker.job import Job
from shardq._worker.log import log
from shardq._worker.puller import Puller

# The longest that the worker stands still: first for others to end, then for the suspect.
_MAX_PAUSE_SECONDS = 10


class Quarantine:
    def __init__(self) -> None:
        self._arrivals: deque[tuple[Puller, Job]] = deque()
        self._suspect: tuple[Puller, Job] | None = None
        self._begun = False
        self._deadline = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._suspect or self._arrivals)

    def admit(self, puller: Puller, job: Job) -> None:
        puller.pause()
        self._arrivals.append((puller, job))

    def run_once(self, pullers: Sequence[Puller], *, stopping: bool) -> None:
        while self._arrivals:
            puller, job = self._arrivals.popleft()
            if self._suspect:
                puller.slots.release([job])
            else:
                self._isolate(pullers, puller, job)
            puller.resume()
        if not self._suspect:
            return
        puller, job = self._suspect
        late = time.monotonic() > self._deadline
        if self._begun:
            if late or job not in puller.slots.held:
                self._suspect = None
                for each in pullers:
                    each.resume()
        elif stopping:
            self._begun = True
            puller.slots.release([job])
        elif late or all(each.is_idle(except_for=job) for each in pullers):
            self._begun, self._deadline = True, time.monotonic() + _MAX_PAUSE_SECONDS
            puller.slots.make_ready([job])
            puller.runner.wake()

    def _isolate(self, pullers: Sequence[Puller], puller: Puller, job: Job) -> None:
        task = job.tasks[0]
        log.warning("task %r in %s outlived its last worker; it runs alone", task.key, task.queue)
        self._suspect, self._begun = (puller, job), False
        self._deadline = time.monotonic() + _MAX_PAUSE_SECONDS
        for each in pullers:
            each.pause()
