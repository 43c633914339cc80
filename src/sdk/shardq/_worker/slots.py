"""One handler's jobs: how many it has room for, which wait and which run.

A job waits, then runs, then is settled. Whoever removes it from `_waiting` or `_running` owns its
next step, and single operations on them are atomic, so a job takes no lock.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from shardq._consumer.holdings import WAITING_BYTES
from shardq._consumer.log import log
from shardq._consumer.puller import Puller
from shardq._consumer.settler import Settler, Settling
from shardq._model.task import Task
from shardq._worker.failures import Failures
from shardq._worker.handler import Handler, settlements_for
from shardq._worker.job import Job
from shardq._worker.pacing import Pacing
from shardq._worker.tracebacks import raised_in
from shardq._worker.waiting import ByTenant, InOrder
from shardq._worker.weights import Weights
from shardq.limits import MAX_BATCH

_MOST_OVERRUNS = 32
# With more overruns than that, the handler is stuck if none returns for this long.
_STUCK_SECONDS = 10
# A call is logged as slow after this long, or after this many times the handler's mean if longer.
_SLOW_SECONDS = 30
_SLOW_FACTOR = 5
# Finished calls that the cluster has not heard of. Each may be run again, so few may pile up.
_MOST_UNREPORTED = 1000
_MOST_UNREPORTED_BYTES = 256 << 20


class HandlerSlots:
    def __init__(
        self,
        handler: Handler,
        puller: Puller,
        settler: Settler,
        failures: Failures,
        may_begin: Callable[[int], bool],
    ) -> None:
        self.handler = handler
        self.size = handler.batch_size or 1
        # The puller's, so that the room does not change while it asks.
        self.lock = puller.changed
        # Every job whose leases must be kept.
        self.held: set[Job] = set()
        # Counts for the metrics, by queue and action.
        self.settled: Counter[tuple[str, str]] = Counter()
        self.busy_seconds = 0.0
        self._calls_ended = 0
        self._ask_for_more = puller.ask
        self._settler = settler
        self._note_failure = partial(failures.note, handler)
        self._may_begin = may_begin
        self._occupying: set[Job] = set()
        # Weighed only if the handler prefetches.
        self._occupying_bytes = Weights()
        self._unreported_bytes = Weights()
        self._waiting = ByTenant() if handler.prefetch and self.size == 1 else InOrder()
        self._pacing = Pacing()
        self._running: dict[Job, float] = {}
        # Calls that timed out but have not returned.
        self._overrunning: set[Job] = set()
        self._last_recovery = 0.0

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
        if self._unreported_bytes.total >= _MOST_UNREPORTED_BYTES:
            return 0
        calls = self.call_limit()
        ahead = self.handler.prefetch if self._occupying_bytes.total < WAITING_BYTES else 0
        free = self._pacing.room(calls - len(self._occupying), len(self._running))
        room = free * self.size + ahead
        return min(room, MAX_BATCH) if calls > 0 else 0

    def held_tasks(self) -> Iterator[tuple[Task, float]]:
        for job in self.held.copy():
            for task in job.tasks:
                yield task, job.received_at

    def hold(self, jobs: list[Job]) -> None:
        with self.lock:
            self.held.update(jobs)
            self._occupying.update(jobs)
            for job in jobs if self.handler.prefetch else ():
                self._occupying_bytes.add(job)

    def forget(self, jobs: list[Job]) -> None:
        """Their tasks are to be held in other jobs."""
        with self.lock:
            self.held.difference_update(jobs)
            self._occupying.difference_update(jobs)
            self._occupying_bytes.remove(jobs)

    def make_ready(self, jobs: list[Job]) -> None:
        if self.size == 1 and not self.handler.prefetch:
            self._pacing.note_delivery(jobs)
        self._waiting.add(jobs)

    def begin_next(self) -> Job | None:
        while job := self._waiting.take(self.handler.concurrency - len(self._running)):
            now = time.monotonic()
            if job.is_wanted and job.is_leased_at(now) and self._may_begin(len(job.tasks)):
                self._running[job] = job.clock_started_at = now
                if self._pacing.burst and not self._waiting:
                    self._ask_again()
                return job
            self._waiting.give_back(job)
            self.release([job])
        return None

    def end(self, job: Job, outcomes: list[object]) -> None:
        began = self._running.pop(job, None)
        if began is None:
            with self.lock:
                self._overrunning.discard(job)
                self._last_recovery = time.monotonic()
                self._ask_for_more()
            return
        job.seconds = time.monotonic() - began
        job.forget_call()
        self._waiting.give_back(job)
        self._settle(job, outcomes)
        if job in (unended := self._pacing.unended):
            unended.remove(job)
            if not unended:
                self._ask_again()

    def release(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._settler.add(self._on_settled, job, job.releases())

    def release_waiting(self) -> None:
        self.release(iter(self._waiting.remove_one, None))

    def release_running(self) -> None:
        self.release(job for job in self._running.copy() if self._abandon(job))

    def release_unwanted(self) -> None:
        """Ends the calls whose tasks were cancelled or lost their leases."""
        unwanted = [job for job in self._running.copy() if not job.is_wanted]
        self.release(job for job in unwanted if self._abandon(job))

    def fail_overdue(self) -> bool:
        """True if any call has freed its slot."""
        timeout, now, any_failed = self.handler.timeout, time.monotonic(), False
        if not timeout:
            return False
        for job in self._running.copy():
            seconds = now - (job.clock_started_at or now)
            if seconds <= timeout:
                continue
            late = raised_in(job.call, TimeoutError(f"the handler timed out after {timeout:g} s"))
            if self._abandon(job):
                job.seconds, any_failed = seconds, True
                self._settle(job, [late] * len(job.tasks))
        return any_failed

    def log_slow_calls(self) -> None:
        """Each is logged again whenever its time has doubled."""
        mean, now = self.busy_seconds / max(self._calls_ended, 1), time.monotonic()
        usual = max(_SLOW_SECONDS, _SLOW_FACTOR * mean)
        for job, began in self._running.copy().items():
            if now - began > max(usual, 2 * job.warned_after):
                job.warned_after, task = now - began, job.tasks[0]
                note = f"; the mean is {mean:.3g} s" if self._calls_ended else ""
                log.warning(
                    "task %r in %s has been running for %.0f s%s",
                    task.key,
                    task.queue,
                    now - began,
                    note,
                )

    def why_stuck(self) -> str | None:
        hung = len(self._overrunning)
        if hung <= _MOST_OVERRUNS or time.monotonic() - self._last_recovery < _STUCK_SECONDS:
            return None
        return f"{hung} calls of {self.handler.name} timed out and never returned"

    def _ask_again(self) -> None:
        with self.lock:
            self._ask_for_more()

    def _abandon(self, job: Job) -> bool:
        with self.lock:
            if self._running.pop(job, None) is None:
                return False
            if len(self._overrunning) <= _MOST_OVERRUNS:
                self._last_recovery = time.monotonic()
            self._overrunning.add(job)
        self._waiting.give_back(job)
        for task in job.tasks:
            task.lease_lost = True
        job.interrupt()
        return True

    def _settle(self, job: Job, outcomes: list[object]) -> None:
        settlements = settlements_for(job.tasks, outcomes, self._note_failure)
        self._settler.add(self._on_settled, job, settlements)

    def _on_settled(self, ended: Settling[Job], answered: bool) -> None:
        """A settlement that has to be repeated keeps its lease, but does not hold up new tasks."""
        jobs = [job for job, _ in ended]
        with self.lock:
            self._occupying.difference_update(jobs)
            self._occupying_bytes.remove(jobs)
            self._pacing.burst.difference_update(jobs)
            if answered:
                self.held.difference_update(jobs)
                self._unreported_bytes.remove(jobs)
                self._count(ended)
            else:
                for job, settlements in ended:
                    self._unreported_bytes.add(job, settlements)
            self._ask_for_more()

    def _count(self, ended: Settling[Job]) -> None:
        self._calls_ended += sum([job.seconds > 0 for job, _ in ended])
        self.busy_seconds += sum([job.seconds for job, _ in ended])
        self.settled.update(
            (task.message.queue, settlement.WhichOneof("action") or "")
            for job, settlements in ended
            for task, settlement in zip(job.tasks, settlements, strict=True)
        )
