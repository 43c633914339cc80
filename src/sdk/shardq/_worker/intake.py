"""Turns what one handler's puller brings into jobs, and hands them to its runner."""

import time
from collections.abc import Callable

from shardq._client.clients import Client
from shardq._consumer.puller import Puller
from shardq._consumer.settler import Settler
from shardq._consumer.threads import Threads
from shardq._model import tracing
from shardq._model.task import Task
from shardq._worker.batching import Batcher
from shardq._worker.failures import Failures
from shardq._worker.handler import Handler
from shardq._worker.job import Job
from shardq._worker.notifier import Notifier
from shardq._worker.runners import Runner
from shardq._worker.slots import HandlerSlots
from shardq._worker.suspects import Suspects
from shardq.limits import MAX_BATCH
from shardq.v1 import task_pb2


class Intake:
    """`puller.changed` guards its state."""

    def __init__(
        self,
        handler: Handler,
        client: Client,
        threads: Threads,
        settler: Settler,
        *,
        failures: Failures,
        notifier: Notifier,
        worker_name: str,
        new_runner: Callable[[HandlerSlots], Runner],
        may_begin: Callable[[int], bool],
        run_alone: Callable[["Intake", Job], None],
        on_busy: Callable[[], None],
    ) -> None:
        self.handler = handler
        self.puller = Puller(
            client,
            threads,
            name=handler.name,
            queues=handler.queues,
            lease=handler.lease,
            worker_name=worker_name,
            held=lambda: self.slots.held_tasks(),
            room=self._room,
            take=self._take,
        )
        self.slots = HandlerSlots(handler, self.puller, settler, failures, may_begin)
        self.runner = new_runner(self.slots)
        self._batcher = None
        if handler.batch_wait:
            self._batcher = Batcher(handler.batch_wait, self.slots, self.puller, self.runner.wake)
        self._notifier = notifier
        self._on_emit = settler.emitter.on_emit
        self._run_alone = run_alone
        self._on_busy = on_busy
        self._suspects = Suspects(client)
        self._most = MAX_BATCH
        self._pauses = 0

    def pause(self) -> None:
        """Take no more, and hand back what has not begun. Pauses nest."""
        with self.puller.changed:
            self._pauses += 1
            self.puller.withdraw()
        if self._batcher:
            self._batcher.release()
        self.slots.release_waiting()

    def resume(self) -> None:
        with self.puller.changed:
            self._pauses -= 1
            self.puller.ask()

    def is_idle(self, except_for: Job | None = None) -> bool:
        with self.puller.changed:
            return not self.puller.unanswered and self.slots.held <= {except_for}

    def run_once(self) -> None:
        self.puller.run_once()
        # A place may have been kept for a tenant whose next task has not come.
        if self.slots.fail_overdue() or self.slots.waiting:
            self.runner.wake()
        if self.handler.in_child_process:
            self.slots.release_unwanted()

    def _room(self) -> int:
        if self._pauses or self._notifier.is_full:
            return 0
        return min(self.slots.room() + (self._batcher.lacking if self._batcher else 0), self._most)

    def _take(self, messages: list[task_pb2.Task]) -> None:
        slots = self.slots
        candidates = messages if self.handler.isolates_suspects else ()
        suspect = next(filter(self._suspects.includes, candidates), None)
        jobs = self._as_jobs([each for each in messages if each is not suspect])
        alone = self._as_jobs([suspect] if suspect else [])
        with self.puller.changed:
            was_idle = not slots.held
            slots.hold(jobs + alone)
            if was_idle:
                self._on_busy()
            if self._pauses:
                slots.release(jobs + alone)
            elif alone:
                # The tasks delivered with it are likely suspects too, so ask for one at a time.
                self._most = 1
                slots.release(jobs)
                self._run_alone(self, alone[0])
            else:
                self._most = min(2 * self._most, MAX_BATCH)
                if self._batcher:
                    self._batcher.add(jobs)
                else:
                    slots.make_ready(jobs)
                self.runner.wake()

    def _as_jobs(self, messages: list[task_pb2.Task]) -> list[Job]:
        decoder, size = self.handler.decoder, self.slots.size
        now, traced = time.monotonic(), tracing.is_on()
        on_progress = self.puller.leases.on_progress
        tasks = [Task(message, decoder, on_progress, self._on_emit) for message in messages]
        return [Job(tasks[at : at + size], now, traced) for at in range(0, len(tasks), size)]
