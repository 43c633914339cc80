"""TaskStream: the puller and the settler, for a program that has a loop of its own."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, Self

from shardq._client.clients import Client
from shardq._client.consuming import default_worker_name
from shardq._consumer.holdings import Holdings
from shardq._consumer.log import log
from shardq._consumer.puller import TICK_SECONDS, Puller
from shardq._consumer.settler import Settler, Settling
from shardq._consumer.threads import Threads, Work
from shardq._model.messages import build
from shardq._model.outcomes import NotNow, carrying_on, settlement_for
from shardq._model.task import Task
from shardq._model.times import Span, to_duration
from shardq.errors import InvalidArgument
from shardq.limits import MAX_BATCH, MAX_IN_FLIGHT
from shardq.v1 import task_pb2
from shardq.v1.task_service_pb2 import PullRequest

# From this pace on, settlements wait a moment for others to share their request.
_BUSY_PACE = 50
_GATHER_SECONDS = 0.02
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
        queues = _checked_queues(queues)
        self._on_ready = on_ready
        self._process = os.getpid()
        self._threads = Threads(self._on_crash)
        self._propagated = client.caller.propagated
        self._settler = Settler(client, self._submit_gathered)
        self._puller = Puller(
            client,
            self._threads,
            name=_name_for(queues),
            queues=queues,
            lease=lease,
            worker_name=default_worker_name(),
            held=lambda: chain(self._holdings.held.items(), self._settling.items()),
            room=self._room,
            take=self._take,
        )
        # Guards all that follows.
        self._changed = self._puller.changed
        self._holdings = Holdings(_checked_limit(max_held))
        # Tasks whose settlements are not answered yet, and since when. They keep their leases.
        self._settling: dict[Task, float] = {}
        self._error: BaseException | None = None
        self._closing = False
        self._closed = threading.Event()
        self._puller.start()
        self._threads.spawn("keep time", self._keep_time)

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
                self._puller.ask()
            return tasks

    def settle(self, task: Task, outcome: object = None) -> None:
        """`outcome` is what a handler would have returned or raised. It returns at once.

        Settling a task again, or after `close`, does nothing.
        """
        outcome = carrying_on(self._propagated, task.message, outcome)
        with self._changed:
            if self.forget(task):
                self._send_outcome(task, outcome, time.monotonic())

    def forget(self, task: Task) -> bool:
        """Stop holding a task that something else will settle. False if it was not held."""
        with self._changed:
            was_ready = self._holdings.receivable
            if not self._holdings.remove(task, time.monotonic()):
                return False
            self._puller.ask()
            if not was_ready:
                self._announce()
            return True

    def update(self, *, queues: Iterable[str] | None = None, max_held: int | None = None) -> None:
        """With no queues it takes no more tasks, and still keeps those that were received."""
        puller = self._puller
        with self._changed:
            if max_held is not None:
                self._holdings.max_held = _checked_limit(max_held)
            if queues is not None and (chosen := _checked_queues(queues)) != puller.queues:
                puller.queues, puller.name = chosen, _name_for(chosen)
                self._hand_back(self._holdings.remove_unwanted(chosen))
                puller.withdraw()
            puller.ask()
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
            self._hand_back(self._holdings.remove_all())
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self._puller.unanswered or self._settling), seconds)
            if unsettled := len(self._settling):
                log.warning("%d tasks could not be settled, and will run again", unsettled)
            self._closed.set()
            self._puller.close()
        self._threads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _room(self) -> int:
        # Settlements that cannot be sent must not pile up without end.
        return 0 if len(self._settling) > MAX_BATCH else self._holdings.room(time.monotonic())

    def _take(self, messages: list[task_pb2.Task]) -> None:
        on_progress, on_emit = self._puller.leases.on_progress, self._settler.emitter.on_emit
        with self._changed:
            now = time.monotonic()
            for message in messages:
                task = Task(message, on_progress=on_progress, on_emit=on_emit)
                if message.queue in self._puller.queues:
                    self._puller.leases.note_confirmed(task, now)
                    self._holdings.add(task, now)
                else:
                    self._send_outcome(task, _AT_ONCE, now)
            self._announce()

    def _announce(self) -> None:
        if self._holdings.receivable:
            self._changed.notify_all()
            self._on_ready()

    def _hand_back(self, tasks: list[Task]) -> None:
        for task in tasks:
            self._send_outcome(task, _AT_ONCE, time.monotonic())

    def _send_outcome(self, task: Task, outcome: object, now: float) -> None:
        settlement = settlement_for(task.message.lease_token, outcome)
        self._settling[task] = now
        self._settler.add(self._on_settled, task, [settlement])

    def _on_settled(self, ended: Settling[Task], answered: bool) -> None:
        if answered:
            with self._changed:
                for task, _ in ended:
                    del self._settling[task]
                self._changed.notify_all()

    def _submit_gathered(self, send: Work) -> None:
        def gather_and_send() -> None:
            with self._changed:
                is_busy = self._holdings.pace(time.monotonic()) >= _BUSY_PACE
            if is_busy:
                time.sleep(_GATHER_SECONDS)
            send()

        self._threads.submit(gather_and_send)

    def _keep_time(self) -> None:
        holdings = self._holdings
        while not self._closed.wait(TICK_SECONDS):
            with self._changed:
                self._hand_back(holdings.remove_unwanted(self._puller.queues))
                self._hand_back(holdings.remove_surplus(time.monotonic()))
                self._puller.run_once()
            self._settler.repeat_unanswered()

    def _on_crash(self, error: BaseException) -> None:
        with self._changed:
            self._error = error
            self._changed.notify_all()
        self._on_ready()


def _name_for(queues: tuple[str, ...]) -> str:
    return f"the stream of {', '.join(queues) or 'no queue'}"


def _checked_queues(queues: Iterable[str]) -> tuple[str, ...]:
    if isinstance(queues, str):
        raise InvalidArgument("queues is one str; must be a list of names")
    return tuple(build(PullRequest, queues=list(queues)).queues)


def _checked_limit(max_held: Any) -> int:
    if not isinstance(max_held, int) or not 1 <= max_held <= MAX_IN_FLIGHT:
        raise InvalidArgument(f"max_held is {max_held!r}; must be 1 to {MAX_IN_FLIGHT}")
    return max_held
