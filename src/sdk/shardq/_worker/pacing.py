"""When a handler without prefetch asks for more, while its tasks are quick and come in bursts.

A request and its settlements cost about the same for one task as for many. So it does not ask for a
few places while most are about to come free. And behind a backlog it asks as soon as a burst has
run, so that the request travels beside the settlements and not after their answer.
"""

import time

from shardq._worker.job import Job

# A smaller delivery is no burst.
_FEWEST_JOBS = 4
# Jobs that take longer than this, from their delivery to their settlement, are not waited for.
_QUICK_SECONDS = 0.05


class Pacing:
    def __init__(self) -> None:
        # The jobs of the last delivery, if it was a burst, that have yet to be settled.
        self.burst: set[Job] = set()
        # Those that have yet to end, if the next request may go when they have.
        self.unended: set[Job] = set()
        self._may_overlap = False
        self._has_tenants = False
        self._quick_until = 0.0
        self._asked = 0

    def note_delivery(self, jobs: list[Job]) -> None:
        # Tenants' shares count leases, so an early request would be shared out by old counts.
        self._has_tenants = self._has_tenants or any(job.tasks[0].message.tenant for job in jobs)
        self.burst = set(jobs if len(jobs) >= _FEWEST_JOBS else ())
        # A delivery that filled its request has probably left more behind.
        self._may_overlap = len(jobs) >= self._asked and not self._has_tenants
        self.unended = self.burst.copy() if self._may_overlap else set()
        self._quick_until = time.monotonic() + _QUICK_SECONDS

    def room(self, free: int, running: int) -> int:
        """How many to ask for now. A place whose job is being settled is not `free`."""
        if self.burst and time.monotonic() < self._quick_until:
            if self._may_overlap and not self.unended:
                free += len(self.burst)
            elif len(self.burst) - running >= free:
                return 0
        self._asked = free
        return free
