"""Extends one handler's leases, and tells running tasks what the answers say."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from shardq import errors
from shardq._api.consuming import extension
from shardq._client import Client
from shardq._task import Task
from shardq._worker.log import log
from shardq._worker.settler import settle_once
from shardq._worker.slots import HandlerSlots
from shardq.v1 import task_pb2 as api

# A broken stream cuts leases to 5 s, so they are extended this often however long they are.
_LONGEST_PERIOD_SECONDS = 1.5
_SHORTEST_PERIOD_SECONDS = 0.1
# Rounds overlap, so that one that waits for a dead shard does not cost the others their leases.
_MOST_ROUNDS = 24
_SECONDS_BETWEEN_PROGRESS = 0.5


class LeaseKeeper:
    def __init__(
        self, slots: HandlerSlots, client: Client, submit: Callable[[Callable[[], None]], None]
    ) -> None:
        self._slots = slots
        self._client = client
        self._submit = submit
        self._lengths: dict[str, float] = {}
        self._period = _LONGEST_PERIOD_SECONDS
        self._last_round = 0.0
        self._last_progress_round = 0.0
        self._has_progress = False
        self._rounds: set[object] = set()

    def note(self, delivered: Sequence[api.Task]) -> None:
        """Learn each queue's lease, which the handler need not have named."""
        handler = self._slots.handler
        if handler.lease:
            self._lengths[""] = handler.lease
        else:
            samples = delivered if len(handler.queues) > 1 else delivered[:1]
            for queue, task in {task.queue: task for task in samples}.items():
                # The due time is by the shard's clock, and bounds the damage if ours is behind.
                start = max(time.time(), task.due_time.ToMicroseconds() / 1e6)
                self._lengths[queue] = task.lease_expire_time.ToMicroseconds() / 1e6 - start
        quarter = min(self._lengths.values()) / 4
        self._period = min(max(quarter, _SHORTEST_PERIOD_SECONDS), _LONGEST_PERIOD_SECONDS)

    @property
    def longest_lease(self) -> float:
        return max(self._lengths.copy().values(), default=0)

    def extend_soon(self) -> None:
        self._last_round = 0

    def on_progress(self, _: Task) -> None:
        self._has_progress = True

    def run_once(self) -> None:
        now = time.monotonic()
        if len(self._rounds) >= _MOST_ROUNDS:
            return
        if now - self._last_round >= self._period:
            self._last_round = now
            # Quick tasks end before they are old enough, and are never extended.
            old = now - self._period / 4
            jobs = [job for job in self._slots.held.copy() if job.received_at < old]
            tasks = [task for job in jobs for task in job.tasks]
        elif self._has_progress and now - self._last_progress_round >= _SECONDS_BETWEEN_PROGRESS:
            self._has_progress, self._last_progress_round = False, now
            held = (task for job in self._slots.held.copy() for task in job.tasks)
            tasks = [task for task in held if task._progress != task._stored_progress]
        else:
            return
        if tasks := [task for task in tasks if not task.lease_lost]:
            self._rounds.add(now)
            self._submit(partial(self._extend, tasks, now))

    def _extend(self, tasks: list[Task], round_id: object) -> None:
        settlements = [extension(task) for task in tasks]
        try:
            results = settle_once(self._client, settlements)
        except errors.Error as error:
            log.debug("cannot extend %d leases: %s", len(tasks), error)
            return
        finally:
            self._rounds.discard(round_id)
        for task, sent, result in zip(tasks, settlements, results, strict=True):
            if sent.extend.HasField("progress"):
                task._stored_progress = sent.extend.progress
            if result.outcome == api.SETTLE_OUTCOME_CANCELLED:
                task.cancelled = True
            elif result.outcome == api.SETTLE_OUTCOME_STALE:
                task.lease_lost = True
