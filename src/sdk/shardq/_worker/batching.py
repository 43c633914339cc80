"""Holds a batch back until it is full, or its first task has waited for `batch_wait`."""

import threading
import time
from collections.abc import Callable

from shardq._consumer.puller import Puller
from shardq._worker.job import Job
from shardq._worker.slots import HandlerSlots


class Batcher:
    """The batch that is filling has a place, and its leases are kept. `slots.lock` guards it."""

    def __init__(
        self, seconds: float, slots: HandlerSlots, puller: Puller, wake: Callable[[], None]
    ) -> None:
        self._seconds = seconds
        self._slots = slots
        self._puller = puller
        self._wake = wake
        self._filling: Job | None = None
        self._timer: threading.Timer | None = None

    @property
    def lacking(self) -> int:
        return self._slots.size - len(self._filling.tasks) if self._filling else 0

    def add(self, jobs: list[Job]) -> None:
        slots = self._slots
        slots.forget(jobs)
        for job in jobs:
            for task in job.tasks:
                # It may join a batch that is too old to be taken for freshly leased.
                self._puller.leases.note_confirmed(task, job.received_at)
                if not self._filling:
                    self._filling = Job([], job.received_at, job.traced)
                    slots.hold([self._filling])
                self._filling.tasks.append(task)
                if not self.lacking:
                    self._make_ready()
        if self._filling and not self._timer:
            left = self._filling.received_at + self._seconds - time.monotonic()
            self._timer = threading.Timer(left, self._on_time, [self._filling])
            self._timer.daemon = True
            self._timer.start()

    def release(self) -> None:
        with self._slots.lock:
            if self._filling:
                self._slots.release([self._take()])

    def _on_time(self, job: Job) -> None:
        with self._slots.lock:
            if job is self._filling:
                # The tasks that it lacked would come with no place to run in.
                self._puller.withdraw()
                self._make_ready()
                self._wake()

    def _make_ready(self) -> None:
        """Without the tasks that were cancelled, or lost their leases, while it waited."""
        job = self._take()
        void = [task for task in job.tasks if task.cancelled or task.lease_lost]
        if 0 < len(void) < len(job.tasks):
            job.tasks = [task for task in job.tasks if task not in void]
            dropped = Job(void, job.received_at, job.traced)
            self._slots.hold([dropped])
            self._slots.release([dropped])
        self._slots.make_ready([job])

    def _take(self) -> Job:
        assert self._filling
        if self._timer:
            self._timer.cancel()
        job, self._filling, self._timer = self._filling, None, None
        return job
