"""Extends a stream's leases, and tells its tasks what the answers say."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from shardq import errors
from shardq._api.consuming import extension
from shardq._client import Client
from shardq._task import Task
from shardq._worker.log import log
from shardq._worker.settler import settle_once
from shardq.v1 import task_pb2 as api

# A broken stream cuts leases to 5 s, so they are extended this often however long they are.
_LONGEST_PERIOD_SECONDS = 1.5
_SHORTEST_PERIOD_SECONDS = 0.1
# Rounds overlap, so that one that waits for a dead shard does not cost the others their leases.
_MOST_ROUNDS = 24


class Extender:
    def __init__(self, client: Client, submit: Callable[[Callable[[], None]], None]) -> None:
        self._client = client
        self._submit = submit
        self._lengths: dict[str, float] = {}
        self._last_round = 0.0
        self._rounds: set[float] = set()

    def note(self, delivered: Iterable[api.Task]) -> None:
        """Learn the length of each queue's lease."""
        for queue, task in {task.queue: task for task in delivered}.items():
            # The due time is by the shard's clock, and bounds the damage if ours is behind.
            start = max(time.time(), task.due_time.ToMicroseconds() / 1e6)
            self._lengths[queue] = task.lease_expire_time.ToMicroseconds() / 1e6 - start

    def extend_soon(self) -> None:
        self._last_round = 0

    def run_once(self, held: Iterable[tuple[Task, float]], now: float) -> None:
        quarter = min(self._lengths.values(), default=0) / 4
        period = min(max(quarter, _SHORTEST_PERIOD_SECONDS), _LONGEST_PERIOD_SECONDS)
        if now - self._last_round < period or len(self._rounds) >= _MOST_ROUNDS:
            return
        self._last_round = now
        # Quick tasks end before they are old enough, and are never extended.
        old = now - period / 4
        if tasks := [task for task, since in held if since < old and not task.lease_lost]:
            self._rounds.add(now)
            self._submit(partial(self._extend, tasks, now))

    def _extend(self, tasks: list[Task], round_id: float) -> None:
        settlements = [extension(task) for task in tasks]
        try:
            results = settle_once(self._client, settlements)
        except errors.Error as error:
            log.debug("cannot extend %d leases: %s", len(tasks), error)
            return
        finally:
            self._rounds.discard(round_id)
        for task, sent, result in zip(tasks, settlements, results, strict=True):
            if sent.lease_token != task._message.lease_token:
                continue
            if sent.extend.HasField("progress"):
                task._stored_progress = sent.extend.progress
            if result.outcome == api.SETTLE_OUTCOME_CANCELLED:
                task.cancelled = True
            elif result.outcome == api.SETTLE_OUTCOME_STALE:
                task.lease_lost = True
