"""Runs a worker's handlers on the test's own thread, against the real rules."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Unpack

from shardq import _lifespan as lifespan
from shardq._client.clients import Client
from shardq._client.tasks import TaskFilter
from shardq._model.messages import build
from shardq._model.task import Task
from shardq._model.times import Span, to_duration
from shardq._relay.testing import forward, forward_all
from shardq._transport.runtimes import finish
from shardq._worker import injection
from shardq._worker.handler import Handler, is_unexpected_error
from shardq._worker.worker import Worker
from shardq.errors import FailedPrecondition, NotFound
from shardq.testing._calls import Calls
from shardq.testing._clock import Clock
from shardq.testing._database import empty_database
from shardq.testing._limits import limits_lifted
from shardq.testing._loops import OwnLoop, RunningLoop
from shardq.v1.task_service_pb2 import PullRequest

_MOST_DELIVERIES = 10_000
# Nothing extends it, and a debugger may be open.
_LEASE = timedelta(hours=24)


class Kit:
    def __init__(self, client: Client, target: str, postgres_dsn: str = "") -> None:
        self.client = client
        self.target = target
        self._clock = Clock(client)
        self._postgres_dsn = postgres_dsn
        self._database_url = ""
        # One for the whole test, since a pool's connections belong to the loop that opened them.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def enqueued(self, queue: str = "", **matching: Unpack[TaskFilter]) -> list[Task]:
        """The pending tasks of a queue, or of all, by due time. A `state` picks others."""
        self._forward_outboxes()
        matching.setdefault("state", "pending")
        return sorted(self.client.list_tasks(queue, **matching), key=lambda task: task.due_time)

    def apply(self, file: str | os.PathLike[str]) -> None:
        """Give the cluster the settings and schedules of a file, as `shardq apply --yes` does."""
        self.client.apply_settings(self.client.plan_settings(file), may_erase=True)

    def relay(self, connection: Any) -> Any:
        """Forward the outbox's calls that this connection can see. Await it for an async one.

        It takes whatever `within` does, and then sees the calls of its open transaction too; or a
        DSN or an engine. Django's calls are forwarded without this.
        """
        return forward(connection, self.client.caller)

    def database(self, driver: str = "") -> str:
        """The URL of a Postgres database that is empty but for an outbox, which the kit relays.

        With a `driver`, such as "asyncpg", it is for SQLAlchemy. Every test gets the same URL.
        """
        url = self._database_url = self._database_url or empty_database(self._postgres_dsn)
        return url.replace(":", f"+{driver}:", 1) if driver else url

    def override(self, dependency: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        """Until the test ends, workers call `replacement` wherever `dependency` is asked for."""
        if not (callable(dependency) and callable(replacement)):
            raise TypeError("override takes two functions, as in override(session, lambda: fake)")
        injection.overrides[dependency] = replacement

    def go_live(self) -> None:
        """From now on a `Lifespan` that starts works by itself, as in production."""
        lifespan.hosts_in_test = None

    def run(self, worker: Worker, *, advance: Span = 0, raise_errors: bool = True) -> list[Task]:
        """Run what is due, and what falls due as `advance` passes, without waiting for it.

        Returns each delivery's task as it stood afterwards. An exception in a handler is raised
        here, unless `raise_errors` is false.
        """
        host = _host_of(worker)
        with suppress(RuntimeError):  # No loop is running.
            if host and host.loop is asyncio.get_running_loop():
                raise FailedPrecondition("in an async test, use `await shardq_kit.run_async(...)`")
        loop = RunningLoop(host.loop, awaited=False) if host else OwnLoop(self._runner)
        return finish(self._run(worker, advance, raise_errors, loop))

    async def run_async(
        self, worker: Worker, *, advance: Span = 0, raise_errors: bool = True
    ) -> list[Task]:
        """As `run`, for async tests: async handlers run on the present event loop."""
        host = _host_of(worker)
        loop = RunningLoop(host.loop if host else asyncio.get_running_loop(), awaited=True)
        return await self._run(worker, advance, raise_errors, loop)

    def close(self) -> None:
        injection.overrides.clear()
        self._runner.close()

    async def _run(
        self, worker: Worker, advance: Span, raise_errors: bool, loop: OwnLoop | RunningLoop
    ) -> list[Task]:
        worker.registry.check()
        left = to_duration(advance, "advance")
        ran: list[Task] = []
        calls = Calls(self.client, worker.registry, loop, _host_of(worker))
        async with calls.started(), limits_lifted(self.client.caller):
            self._clock.settle()
            while len(ran) < _MOST_DELIVERIES:
                before = len(ran)
                self._forward_outboxes()
                for handler in worker.registry.handlers:
                    ran += await self._run_one_call(handler, raise_errors, calls)
                if len(ran) == before:
                    if left <= timedelta(0):
                        return ran
                    left -= self._clock.advance_to_next_event(left)
        raise AssertionError(f"tasks are still due after {len(ran)} deliveries; last: {ran[-1]}")

    async def _run_one_call(self, handler: Handler, raise_errors: bool, calls: Calls) -> list[Task]:
        request = build(
            PullRequest, queues=handler.queues, max_tasks=handler.batch_size or 1, lease=_LEASE
        )
        tasks = [Task(message, handler.decoder) for message in self.client.rpc(request).tasks]
        if not tasks:
            return []
        outcomes = await calls.make(handler, tasks)
        after = [self._find(task) or task for task in tasks]
        # Follow-ups and notifications travel after the commit; the next pull must not miss them.
        self._clock.settle()
        for outcome in filter(is_unexpected_error, outcomes):
            # KeyboardInterrupt, and pytest's own outcomes, are for the test in any case.
            if raise_errors or not isinstance(outcome, Exception):
                raise outcome
        return after

    def _forward_outboxes(self) -> None:
        forward_all(self.client.caller)
        hosted = [host.outbox_dsn for host in lifespan.hosts_in_test or ()]
        for dsn in filter(None, {*hosted, self._database_url}):
            forward(dsn, self.client.caller)

    def _find(self, ref: Task) -> Task | None:
        try:
            return self.client.get(ref.queue, ref.key, group=ref.group)
        except NotFound:
            return None


def _host_of(worker: Worker) -> lifespan.Host | None:
    return next((host for host in lifespan.hosts_in_test or () if host.worker is worker), None)
