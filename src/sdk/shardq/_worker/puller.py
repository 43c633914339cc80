"""Pulls tasks for one handler, on a thread of its own, and reconnects for ever.

Pull and not Subscribe: each request asks for exactly the room there is, also after a reconnect,
and a request can be withdrawn without losing a delivery that is on its way.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from shardq import _tracing, errors
from shardq._client import Client
from shardq._messages import build
from shardq._task import Task
from shardq._wire.calls import MAX_SILENCE_HEADER
from shardq._wire.connection import Connection, pause_after
from shardq._wire.methods import method_of
from shardq._wire.streams import Stream
from shardq._worker.job import Job
from shardq._worker.leases import LeaseKeeper
from shardq._worker.log import log
from shardq._worker.runners import Runner
from shardq._worker.slots import HandlerSlots
from shardq._worker.suspects import Suspects
from shardq.limits import MAX_BATCH
from shardq.v1 import task_pb2
from shardq.v1.task_service_pb2 import PullRequest

_WAIT_SECONDS = 10
_SILENCE_SECONDS = 3 * _WAIT_SECONDS
# A request goes out at least every _WAIT_SECONDS. A router needs 20 s to miss a ping, so it can
# tell that we froze, and leave our leases alone.
_HEADERS = ((MAX_SILENCE_HEADER, "15"),)
_WITHDRAWAL = PullRequest(max_tasks=0)
_CONFIGURATION_ERRORS = (errors.InvalidArgument, errors.Unauthenticated, errors.PermissionDenied)


class Puller:
    """`slots.changed` guards its state."""

    def __init__(
        self,
        slots: HandlerSlots,
        runner: Runner,
        leases: LeaseKeeper,
        client: Client,
        worker_name: str,
        run_alone: Callable[["Puller", Job], None],
        on_delivery: Callable[[], None],
    ) -> None:
        self.slots = slots
        self.runner = runner
        self.leases = leases
        self._client = client
        self._run_alone = run_alone
        self._on_delivery = on_delivery
        self._suspects = Suspects(client)
        self._request = build(
            PullRequest,
            queues=slots.handler.queues,
            wait=_WAIT_SECONDS,
            lease=slots.handler.lease,
            release_on_disconnect=True,
            worker=worker_name,
        )
        self._stream: Any = None
        self._unanswered = 0
        self._asked_at = 0.0
        self._most = MAX_BATCH
        self._pauses = 0
        self._closed = False
        self._failures = 0
        self._ever_answered = False

    def pause(self) -> None:
        """Take no more, and hand back what has not begun. Pauses nest."""
        with self.slots.changed:
            self._pauses += 1
            if self._unanswered == 1:
                self._send(_WITHDRAWAL)
        self.slots.release_waiting()

    def resume(self) -> None:
        with self.slots.changed:
            self._pauses -= 1
            self.slots.changed.notify_all()

    def is_idle(self, except_for: Job | None = None) -> bool:
        with self.slots.changed:
            return not self._unanswered and self.slots.held <= {except_for}

    def reconnect_if_silent(self) -> None:
        """A stuck router, or a proxy before a dead one, still answers pings."""
        with self.slots.changed:
            if self._unanswered and time.monotonic() - self._asked_at > _SILENCE_SECONDS:
                self._stream.cancel()

    def close(self) -> None:
        with self.slots.changed:
            self._closed = True
            if self._stream:
                self._stream.cancel()
            self.slots.changed.notify_all()

    def run(self) -> None:
        connection = self._client._session().connection
        while not self._closed:
            try:
                self._pull(connection)
            except errors.Error as error:
                if self._closed:
                    return
                self._back_off(error)

    def _back_off(self, error: errors.Error) -> None:
        # A worker that has never worked is set up wrongly; later, a token may be being replaced.
        if isinstance(error, _CONFIGURATION_ERRORS) and not self._ever_answered:
            raise error from None
        if not self._failures % 60:
            log.warning("%s is reconnecting: %s", self.slots.handler.name, error)
        self.leases.extend_soon()
        with self.slots.changed:
            self.slots.changed.wait_for(lambda: self._closed, pause_after(self._failures))
        self._failures += 1

    def _pull(self, connection: Connection) -> None:
        with self.slots.changed:
            if self._closed:
                return
            method = replace(method_of(self._request), headers=_HEADERS)
            stream = self._stream = Stream(connection, method)
        try:
            while self._ask():
                response = stream.receive()
                if response is None:
                    return
                self._receive(response.tasks)
        finally:
            stream.cancel()
            with self.slots.changed:
                self._unanswered = 0

    def _ask(self) -> bool:
        """Returns when a request is out, or False when the puller is closed."""
        slots = self.slots
        with slots.changed:
            while not self._unanswered and not self._closed:
                if self._pauses or (room := slots.room()) <= 0:
                    left = self._asked_at + _WAIT_SECONDS - time.monotonic()
                    if left > 0 or not slots.held:
                        slots.changed.wait(left if left > 0 else None)
                    else:
                        self._send(_WITHDRAWAL)
                    continue
                request = PullRequest()
                request.CopyFrom(self._request)
                request.max_tasks = min(room, self._most)
                if self._failures or not self._ever_answered:
                    # An answer at once shows that the stream works.
                    request.ClearField("wait")
                self._send(request)
            return not self._closed

    def _send(self, request: PullRequest) -> None:
        self._unanswered += 1
        self._asked_at = time.monotonic()
        self._stream.send(request)

    def _receive(self, delivered: Sequence[task_pb2.Task]) -> None:
        slots, messages = self.slots, list(delivered)
        if self._failures:
            log.info("%s is connected", slots.handler.name)
        self._failures, self._ever_answered = 0, True
        candidates = messages if self.slots.handler.isolates_suspects else ()
        suspect = next(filter(self._suspects.includes, candidates), None)
        jobs = self._as_jobs([each for each in messages if each is not suspect])
        alone = self._as_jobs([suspect] if suspect else [])
        if messages:
            self.leases.note(messages)
        with slots.changed:
            was_idle = not slots.held
            slots.hold(jobs + alone)
            if messages and was_idle:
                self._on_delivery()
            self._unanswered -= 1
            if self._pauses:
                slots.release(jobs + alone)
            elif alone:
                # The tasks delivered with it are likely suspects too, so ask for one at a time.
                self._most = 1
                slots.release(jobs)
                self._run_alone(self, alone[0])
            elif jobs:
                self._most = min(2 * self._most, MAX_BATCH)
                slots.make_ready(jobs)
                self.runner.wake()

    def _as_jobs(self, messages: list[task_pb2.Task]) -> list[Job]:
        decoder, size = self.slots.handler.decoder, self.slots.size
        now, traced = time.monotonic(), _tracing.is_on()
        on_progress = self.leases.on_progress
        tasks = [Task(message, decoder, on_progress) for message in messages]
        return [Job(tasks[at : at + size], now, traced) for at in range(0, len(tasks), size)]
