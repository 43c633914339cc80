"""Sends what a consumer's tasks emit, all in one request, and repeats it until it is answered.

A task has at most one append on its way. What it emits meanwhile goes with its next, so batches
form by themselves under load, and an idle consumer adds no delay.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from shardq._client.appends import append_once, has_unstored, unless_output_is_lost
from shardq._client.clients import Client
from shardq._consumer.log import log
from shardq._consumer.threads import Work
from shardq._model.task import Task
from shardq._transport.runtimes import finish
from shardq.v1.task_pb2 import Settlement

# For all the consumer's tasks together.
_BUFFER_BYTES = 64 << 20
# Long enough for a router to wait out a shard that is away, and say so.
_ATTEMPT_SECONDS = 15
# A round that takes longer no longer holds up the next.
_STRAGGLER_SECONDS = 0.1
_MOST_ROUNDS = 8
# Each append costs the cluster a row. So after a round of many, the next waits for more items.
_REST_FOR_APPEND = 0.00005
_LONGEST_REST = 0.05
_CHECK_SECONDS = 0.1


@dataclass(slots=True)
class _Settling:
    """Settlements that wait for their tasks' output."""

    settlements: list[Settlement]
    tasks: dict[str, Task]
    send: Callable[[list[Settlement]], None]
    on_delay: Callable[[], None]

    def go_on(self) -> None:
        self.send(
            [
                unless_output_is_lost(task, each)
                if (task := self.tasks.get(each.lease_token))
                else each
                for each in self.settlements
            ]
        )


class Emitter:
    def __init__(self, client: Client, submit: Callable[[Work], None]) -> None:
        self.is_used = False
        self._client = client
        self._submit = submit
        self._rounds = threading.Semaphore(_MOST_ROUNDS)
        self._last_round = threading.Event()
        self._last_round.set()
        # Guards all that follows.
        self._changed = threading.Condition(threading.Lock())
        self._by_token: WeakValueDictionary[str, Task] = WeakValueDictionary()
        # The tasks that have unstored items, with the memory that those are counted as.
        self._busy: dict[Task, int] = {}
        self._memory = 0
        # Each busy task is in one of these, or in a round.
        self._ready: list[Task] = []
        self._unanswered: list[Task] = []
        self._is_repeating = False
        self._settling: list[_Settling] = []

    def on_emit(self, task: Task, data: bytes) -> None:
        with self._changed:
            if self._memory > _BUFFER_BYTES:
                self._wait_for_room(task)
            if task.lease_lost or task.cancelled:
                return
            if not task.has_emitted:
                self.is_used, self._by_token[task.message.lease_token] = True, task
            task.emitted.add(data)
            if task not in self._busy:
                self._make_ready(task)
            self._count(task)

    def settle_later(
        self,
        settlements: list[Settlement],
        send: Callable[[list[Settlement]], None],
        on_delay: Callable[[], None],
    ) -> None:
        """Calls `send` once their tasks' output is stored; `on_delay` if that must be repeated."""
        with self._changed:
            tokens = [each.lease_token for each in settlements]
            tasks = {token: task for token in tokens if (task := self._by_token.get(token))}
            settling = _Settling(settlements, tasks, send, on_delay)
            if self._must_wait(settling):
                self._settling.append(settling)
                return
        settling.go_on()

    def repeat_unanswered(self) -> None:
        """Apart from the others and one round at a time, so that a shard that is down delays only
        its own tasks."""
        if self._unanswered and not self._is_repeating:
            self._is_repeating = True
            self._submit(self._repeat)

    def _wait_for_room(self, task: Task) -> None:
        if self._unanswered or self._is_repeating:
            log.warning("task %r in %s waits, as its output cannot be stored", task.key, task.queue)
        while self._memory > _BUFFER_BYTES and not (task.lease_lost or task.cancelled):
            self._changed.wait(_CHECK_SECONDS)

    def _count(self, task: Task) -> None:
        memory = task.emitted.memory
        self._memory += memory - self._busy.get(task, 0)
        self._busy[task] = memory

    def _make_ready(self, task: Task) -> None:
        self._ready.append(task)
        if len(self._ready) == 1:
            self._submit(self._send_ready)

    def _must_wait(self, settling: _Settling) -> bool:
        return any(task in self._busy for task in settling.tasks.values())

    def _send_ready(self) -> None:
        self._last_round.wait(_STRAGGLER_SECONDS)
        with self._rounds:
            over = threading.Event()
            with self._changed:
                tasks, self._ready, self._last_round = self._ready, [], over
            self._send(tasks, is_repeat=False)
        if len(tasks) > 1:
            time.sleep(min(len(tasks) * _REST_FOR_APPEND, _LONGEST_REST))
        over.set()

    def _repeat(self) -> None:
        with self._changed:
            tasks, self._unanswered = self._unanswered, []
        self._send(tasks, is_repeat=True)
        self._is_repeating = False

    def _send(self, tasks: list[Task], *, is_repeat: bool) -> None:
        connection = self._client.caller.connection()
        send = partial(connection.attempt, seconds=_ATTEMPT_SECONDS)
        unanswered = finish(append_once(connection, tasks, send))
        if unanswered and not is_repeat:
            cause = next(iter(unanswered.values()))
            log.warning("cannot store the output of %d tasks yet: %s", len(unanswered), cause)
        with self._changed:
            for task in tasks:
                self._count(task)
                if task in unanswered:
                    self._unanswered.append(task)
                elif has_unstored(task):
                    self._make_ready(task)
                else:
                    self._memory -= self._busy.pop(task)
            free = [each for each in self._settling if not self._must_wait(each)]
            self._settling = waiting = list(filter(self._must_wait, self._settling))
            delayed = [it for it in waiting if not unanswered.keys().isdisjoint(it.tasks.values())]
            self._changed.notify_all()
        for each in free:
            each.go_on()
        for each in delayed:
            each.on_delay()
