"""The bytes that some of a handler's jobs hold."""

from collections.abc import Iterable

from shardq._worker.job import Job
from shardq.v1.task_pb2 import Settlement


class Weights:
    def __init__(self) -> None:
        self.total = 0
        self._by_job: dict[Job, int] = {}

    def add(self, job: Job, settlements: Iterable[Settlement] = ()) -> None:
        if job not in self._by_job:
            weight = sum([len(task.message.payload) for task in job.tasks])
            self._by_job[job] = weight = weight + sum([each.ByteSize() for each in settlements])
            self.total += weight

    def remove(self, jobs: Iterable[Job]) -> None:
        if self._by_job:
            self.total -= sum([self._by_job.pop(job, 0) for job in jobs])
