"""One handler's jobs: how many it has room for, which wait and which run.

A job waits, then runs, then is settled. Whoever removes it from `_waiting` or `_running` owns its
next step, and single operations on a deque or a dict are atomic, so a job takes no lock.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable

from shardq._worker.handler import Handler, settlements_for
from shardq._worker.job import Job
from shardq._worker.settler import Settler
from shardq.limits import MAX_BATCH
from shardq.v1.task_pb2 import Settlement

_MOST_OVERRUNS = 32
# Finished calls that the cluster has not heard of. Each may be run again, so few may pile up.
_MOST_UNREPORTED = 1000


class HandlerSlots:
    def __init__(self, handler: Handler, settler: Settler) -> None:
        self.handler = handler
        self.size = handler.batch_size or 1
        # Notified when there may be more room, or nothing left.
        self.changed = threading.Condition()
        # Every job whose leases must be kept.
        self.held: set[Job] = set()
        # Counts for the metrics, by queue and action.
        self.settled: Counter[tuple[str, str]] = Counter()
        self.busy_seconds = 0.0
        self._settler = settler
        self._occupying: set[Job] = set()
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, float] = {}
        # Calls that timed out but have not returned.
        self._overrunning: set[Job] = set()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def overrunning(self) -> int:
        return len(self._overrunning)

    def call_limit(self) -> int:
        """A call that timed out frees its slot, up to a limit that bounds hung threads."""
        return self.handler.concurrency - max(0, len(self._overrunning) - _MOST_OVERRUNS)

    def room(self) -> int:
        if len(self.held) - len(self._occupying) >= _MOST_UNREPORTED:
            return 0
        calls = self.call_limit()
        room = (calls - len(self._occupying)) * self.size + self.handler.prefetch
        return min(room, MAX_BATCH) if calls > 0 else 0

    def hold(self, jobs: list[Job]) -> None:
        with self.changed:
            self.held.update(jobs)
            self._occupying.update(jobs)

    def make_ready(self, jobs: list[Job]) -> None:
        self._waiting.extend(jobs)

    def begin_next(self) -> Job | None:
        while job := self._take_waiting():
            for task in job.tasks:
                if not task.cancelled and not task.lease_lost:
                    self._running[job] = time.monotonic()
                    return job
            self.release([job])
        return None

    def _take_waiting(self) -> Job | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def end(self, job: Job, outcomes: list[object]) -> None:
        began = self._running.pop(job, None)
        if began is None:
            with self.changed:
                self._overrunning.discard(job)
                self.changed.notify_all()
            return
        job.seconds = time.monotonic() - began
        self._settler.add(self, job, settlements_for(job.tasks, outcomes))

    def release(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._settler.add(self, job, job.releases())

    def release_waiting(self) -> None:
        self.release(iter(self._take_waiting, None))

    def release_running(self) -> None:
        self.release(job for job in self._running.copy() if self._abandon(job))

    def fail_overdue(self) -> bool:
        """True if any call has freed its slot."""
        timeout, now, any_failed = self.handler.timeout, time.monotonic(), False
        for job, began in self._running.copy().items() if timeout else ():
            if now - began > (timeout or 0) and self._abandon(job):
                late = TimeoutError(f"the handler timed out after {timeout:g} s")
                job.seconds, any_failed = now - began, True
                self._settler.add(self, job, settlements_for(job.tasks, [late] * len(job.tasks)))
        return any_failed

    def _abandon(self, job: Job) -> bool:
        with self.changed:
            if self._running.pop(job, None) is None:
                return False
            self._overrunning.add(job)
        for task in job.tasks:
            task.lease_lost = True
        if job.interrupt:
            job.interrupt()
        return True

    def on_settled(self, ended: list[tuple[Job, list[Settlement]]], *, answered: bool) -> None:
        """A settlement that has to be repeated keeps its lease, but does not hold up new tasks."""
        jobs = [job for job, _ in ended]
        with self.changed:
            self._occupying.difference_update(jobs)
            if answered:
                self.held.difference_update(jobs)
                self._count(ended)
            self.changed.notify_all()

    def _count(self, ended: list[tuple[Job, list[Settlement]]]) -> None:
        self.busy_seconds += sum([job.seconds for job, _ in ended])
        self.settled.update(
            (task._message.queue, settlement.WhichOneof("action") or "")
            for job, settlements in ended
            for task, settlement in zip(job.tasks, settlements, strict=True)
        )
