"""TaskStream: one thread pulls, one keeps time, and a few more send settlements."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from shardq import errors
from shardq._api.consuming import default_worker_name
from shardq._client import Client
from shardq._messages import build
from shardq._outcomes import NotNow, settlement_for
from shardq._stream.extender import Extender
from shardq._stream.holdings import Holdings
from shardq._task import Task
from shardq._times import Span, to_duration
from shardq._wire.calls import MAX_SILENCE_HEADER
from shardq._wire.connection import Connection, pause_after
from shardq._wire.methods import method_of
from shardq._wire.streams import Stream
from shardq._worker.job import Job
from shardq._worker.log import log
from shardq._worker.rpc_pool import RpcPool
from shardq._worker.settler import Settler
from shardq.limits import MAX_BATCH, MAX_IN_FLIGHT
from shardq.v1 import task_pb2
from shardq.v1.task_service_pb2 import PullRequest

_WAIT_SECONDS = 10
_SILENCE_SECONDS = 3 * _WAIT_SECONDS
# A request goes out at least every _WAIT_SECONDS, so the router can tell a freeze from a death.
_HEADERS = ((MAX_SILENCE_HEADER, "15"),)
_WITHDRAWAL = PullRequest(max_tasks=0)
_TICK_SECONDS = 0.1
_REPEAT_SECONDS = 0.5
# From this pace on, settlements wait a moment for others to share their request.
_BUSY_PACE = 50
_GATHER_SECONDS = 0.02
_CONFIGURATION_ERRORS = (errors.InvalidArgument, errors.Unauthenticated, errors.PermissionDenied)
_AT_ONCE = NotNow(delay=0)


class TaskStream:
    """Takes tasks for a program that has a loop of its own. Any thread may call any method.

    In the background it fetches, extends leases, sends settlements, and reconnects for ever. If the
    process dies, its tasks return within seconds. The program has at most `max_held` tasks that it
    has received and not settled.

    `on_ready` is called, from any thread, when `receive` may have something new. It must not wait.
    """

    def __init__(
        self,
        client: Client,
        *queues: str,
        max_held: int = 100,
        lease: Span | None = None,
        on_ready: Callable[[], object] = lambda: None,
    ) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"expected a shardq.Client, got a {type(client).__name__}")
        self._client = client
        self._on_ready = on_ready
        self._request = build(
            PullRequest,
            wait=_WAIT_SECONDS,
            lease=lease,
            release_on_disconnect=True,
            worker=default_worker_name(),
        )
        self._queues = _checked_queues(queues)
        self._holdings = Holdings(_checked_limit(max_held))
        self._process = os.getpid()
        # Guards all that follows, and the holdings.
        self._changed = threading.Condition()
        self._call: Stream | None = None
        self._unanswered = 0
        self._asked_at = 0.0
        self._failures = 0
        self._ever_answered = False
        self._error: BaseException | None = None
        self._settling = 0
        self._closing = False
        self._closed = threading.Event()
        self._pool = RpcPool(self._spawn)
        self._settler = Settler(client, self._submit_gathered)
        self._answers = _Answers(self)
        self._extender = Extender(client, self._pool.submit)
        self._spawn("pull", self._keep_pulling)
        self._spawn("keep time", self._keep_time)

    def receive(self, max_tasks: int = 1, *, wait: Span | None = None) -> list[Task]:
        """Return tasks as soon as there are any; or none, after `wait` or once it is closed.

        It raises if the router refuses the stream's first request, such as for its token.
        """
        holdings = self._holdings
        with self._changed:
            if wait != 0:
                seconds = None if wait is None else to_duration(wait, "wait").total_seconds()
                self._changed.wait_for(
                    lambda: holdings.receivable or self._error or self._closing, seconds
                )
            if self._error:
                raise self._error
            tasks = [holdings.receive() for _ in range(min(max_tasks, holdings.receivable))]
            if tasks:
                self._ask()
            return tasks

    def settle(self, task: Task, outcome: object = None) -> None:
        """`outcome` is what a handler would have returned or raised. It returns at once.

        Settling a task again, or after `close`, does nothing.
        """
        with self._changed:
            was_ready = self._holdings.receivable
            if self._holdings.remove(task, time.monotonic()):
                self._send_outcome([task], outcome)
                self._ask()
                if not was_ready:
                    self._announce()

    def update(self, *, queues: Iterable[str] | None = None, max_held: int | None = None) -> None:
        """With no queues it takes no more tasks, and still keeps those that were received."""
        with self._changed:
            if max_held is not None:
                self._holdings.max_held = _checked_limit(max_held)
            if queues is not None and (chosen := _checked_queues(queues)) != self._queues:
                self._queues = chosen
                self._send_outcome(self._holdings.remove_unwanted(chosen), _AT_ONCE)
                if self._unanswered == 1:
                    self._send(_WITHDRAWAL)
            self._ask()
            self._announce()

    def close(self, timeout: Span = 10) -> None:
        """Hand back what is not settled, and wait until the cluster has every settlement.

        In a forked child it does nothing, since the tasks are the parent's.
        """
        if os.getpid() != self._process:
            return
        seconds = to_duration(timeout, "timeout").total_seconds()
        with self._changed:
            if self._closing:
                return
            self.update(queues=())
            self._closing = True
            self._send_outcome(self._holdings.remove_all(), _AT_ONCE)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self._unanswered or self._settling), seconds)
            if self._settling:
                log.warning("%d tasks could not be settled, and will run again", self._settling)
            self._closed.set()
            if self._call:
                self._call.cancel()
            self._changed.notify_all()
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                with self._changed:
                    self._error = error
                    self._changed.notify_all()
                self._on_ready()

        threading.Thread(target=guarded, name=f"shardq: {name}", daemon=True).start()

    def _announce(self) -> None:
        if self._holdings.receivable:
            self._changed.notify_all()
            self._on_ready()

    def _send_outcome(self, tasks: list[Task], outcome: object) -> None:
        if tasks:
            self._settling += len(tasks)
            settlements = [settlement_for(task._message.lease_token, outcome) for task in tasks]
            self._settler.add(self._answers, Job(tasks, 0, False), settlements)

    def _submit_gathered(self, send: Callable[[], None]) -> None:
        def gather_and_send() -> None:
            with self._changed:
                is_busy = self._holdings.pace(time.monotonic()) >= _BUSY_PACE
            if is_busy:
                time.sleep(_GATHER_SECONDS)
            send()

        self._pool.submit(gather_and_send)

    def _keep_time(self) -> None:
        holdings, repeated_at = self._holdings, 0.0
        while not self._closed.wait(_TICK_SECONDS):
            with self._changed:
                now = time.monotonic()
                spare = holdings.remove_unwanted(self._queues) + holdings.remove_surplus(now)
                self._send_outcome(spare, _AT_ONCE)
                self._extender.run_once(holdings.held.values(), now)
                self._ask()
                silence = now - self._asked_at
                if self._call and self._unanswered and silence > _SILENCE_SECONDS:
                    # A stuck router, or a proxy before a dead one, still answers pings.
                    self._call.cancel()
                elif self._call and not self._unanswered and silence > _WAIT_SECONDS:
                    self._send(_WITHDRAWAL)
            if now - repeated_at > _REPEAT_SECONDS:
                repeated_at = now
                self._settler.repeat_unanswered()

    def _keep_pulling(self) -> None:
        while not self._closing:
            try:
                self._pull(self._client._session().connection)
            except errors.Error as error:
                if self._closing:
                    return
                # A stream that has never worked is set up wrongly; later, a token may be changing.
                if isinstance(error, _CONFIGURATION_ERRORS) and not self._ever_answered:
                    raise
                if not self._failures % 60:
                    log.warning("the stream of %s is reconnecting: %s", self._label, error)
                self._extender.extend_soon()
                self._closed.wait(pause_after(self._failures))
                self._failures += 1

    @property
    def _label(self) -> str:
        return ", ".join(self._queues) or "no queue"

    def _pull(self, connection: Connection) -> None:
        method = replace(method_of(self._request), headers=_HEADERS)
        with self._changed:
            if self._closing:
                return
            call = self._call = Stream(connection, method)
            self._asked_at = time.monotonic()
            self._ask()
        try:
            while (response := call.receive()) is not None:
                self._take(list(response.tasks))
        finally:
            call.cancel()
            with self._changed:
                self._call, self._unanswered = None, 0
                self._changed.notify_all()

    def _ask(self) -> None:
        # Settlements that cannot be sent must not pile up without end.
        if self._unanswered or not (self._call and self._queues) or self._settling > MAX_BATCH:
            return
        if (room := self._holdings.room(time.monotonic())) > 0:
            request = PullRequest(queues=self._queues, max_tasks=room)
            request.MergeFrom(self._request)
            if self._failures or not self._ever_answered:
                # An answer at once shows that the stream works.
                request.ClearField("wait")
            self._send(request)

    def _send(self, request: PullRequest) -> None:
        assert self._call
        self._unanswered += 1
        self._asked_at = time.monotonic()
        self._call.send(request)

    def _take(self, messages: Sequence[task_pb2.Task]) -> None:
        with self._changed:
            if self._failures:
                log.info("the stream of %s is connected", self._label)
            self._failures, self._ever_answered = 0, True
            self._unanswered -= 1
            self._extender.note(messages)
            now, unwanted = time.monotonic(), []
            for message in messages:
                if message.queue in self._queues:
                    self._holdings.add(Task(message), now)
                else:
                    unwanted.append(Task(message))
            self._send_outcome(unwanted, _AT_ONCE)
            self._ask()
            self._announce()
            if self._closing:
                self._changed.notify_all()


def _checked_queues(queues: Iterable[str]) -> tuple[str, ...]:
    if isinstance(queues, str):
        raise errors.InvalidArgument("queues is one str; must be a list of names")
    return tuple(build(PullRequest, queues=list(queues)).queues)


def _checked_limit(max_held: Any) -> int:
    if not isinstance(max_held, int) or not 1 <= max_held <= MAX_IN_FLIGHT:
        raise errors.InvalidArgument(f"max_held is {max_held!r}; must be 1 to {MAX_IN_FLIGHT}")
    return max_held


class _Answers:
    """Hears from the settler, which keeps that method out of the stream's public ones."""

    def __init__(self, stream: TaskStream) -> None:
        self._stream = stream

    def on_settled(
        self, ended: list[tuple[Job, list[task_pb2.Settlement]]], *, answered: bool
    ) -> None:
        if answered:
            with self._stream._changed:
                self._stream._settling -= sum(len(settlements) for _, settlements in ended)
                self._stream._changed.notify_all()
