"""Running and stopping a worker. Its decorators are in `decorators.py`."""

import asyncio
import math
import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import (
    AsyncExitStack,
    ExitStack,
    closing,
    contextmanager,
)
from dataclasses import replace
from typing import TYPE_CHECKING

from shardq._client.clients import AsyncClient, Client, blocking_twin, twin_of
from shardq._client.consuming import default_worker_name
from shardq._consumer.log import log
from shardq._model.times import Span, positive_seconds
from shardq._worker.context import CallContexts
from shardq._worker.controls import Controls
from shardq._worker.crossing import in_thread
from shardq._worker.decorators import Decorators
from shardq._worker.event_loop import containing_exits, run_to_end
from shardq._worker.handler import Handler
from shardq._worker.registry import enter_lasting
from shardq._worker.signals import handling_stop_signals
from shardq.errors import FailedPrecondition, InvalidArgument

if TYPE_CHECKING:
    from shardq._worker.processes.channel import ChildChannel
    from shardq._worker.processes.fork_server import ForkServer
    from shardq._worker.runners import Executor


class Worker(Decorators):
    def __init__(
        self,
        client: Client | AsyncClient | str | None = None,
        *,
        grace: Span | None = None,
        name: str | None = None,
    ) -> None:
        """`client` is either client, or a target; the default finds routers as `Client()` does.

        On a stop, running tasks get `grace` to finish (default: as long as they take), and are
        then handed back. Listings show it as `name`, and otherwise as its host and process id.
        """
        if not isinstance(client, Client | AsyncClient | str | None):
            raise TypeError("a Worker takes a shardq.Client, a shardq.AsyncClient or a target")
        super().__init__(
            Client(client) if isinstance(client, str | None) else blocking_twin(client)
        )
        self._name = name
        self._owns_client = self.client is not client
        self._grace = math.inf if grace is None else positive_seconds(grace, "grace")
        self._serving = threading.Lock()
        self.controls = Controls()

    def run(self) -> None:
        """Work until `stop`, SIGTERM or SIGINT. A second signal hands back running tasks."""
        with self._stopping_on_signals():
            run_to_end(self.serve())

    async def serve(self) -> None:
        """Work until `stop` or a cancellation, with async handlers on the present event loop."""
        self.registry.check()
        # Wrong settings are refused before any hook runs.
        self.client.caller.connection()
        if not self._serving.acquire(blocking=False):
            raise FailedPrecondition("this worker is already running")
        try:
            with self._fork_server() as fork_server:
                forked = list(self.registry.handlers)
                await self.registry.hooks.start()
                try:
                    self.registry.is_closed = True
                    # The program may close its client at any time, and leases must outlast that.
                    async with AsyncExitStack() as stack:
                        client = stack.enter_context(twin_of(self.client))
                        ours = [each for each in self._selected() if not each.in_child_process]
                        await enter_lasting(ours, stack)
                        await self._work(client, fork_server, forked)
                finally:
                    self.registry.is_closed = False
                    await self.registry.hooks.stop()
        finally:
            self.controls.stops = queue.SimpleQueue()
            self._serving.release()
            if self._owns_client:
                self.client.close()

    def stop(self, *, abandon: bool = False) -> None:
        """Ask for a stop and return at once. Any thread or signal handler may call it.

        Running tasks are finished first, or with `abandon` handed back.
        """
        self.controls.stopped_by_program = True
        self.controls.request_stop(abandon)

    def _selected(self) -> dict[Handler, tuple[str, ...]]:
        """The handlers to run, each with the queues to run it for."""
        known = [name for handler in self.registry.handlers for name in handler.queues]
        wanted = set(self.controls.only_queues or known)
        if unknown := wanted.difference(known):
            raise InvalidArgument(
                f"the worker has no handler for {min(unknown)!r}; its queues are {_listed(known)}"
            )
        return {
            handler: queues
            for handler in self.registry.handlers
            if (queues := tuple(name for name in handler.queues if name in wanted))
        }

    @contextmanager
    def _fork_server(self) -> Iterator["ForkServer | None"]:
        """Started before the hooks, so that no child shares a connection that they open."""
        if not any(handler.in_child_process for handler in self.registry.handlers):
            yield None
            return
        from shardq._worker.processes.child import serve_calls
        from shardq._worker.processes.fork_server import ForkServer

        def child_main(channel: "ChildChannel") -> None:
            self.controls.parent = channel
            serve_calls(channel, self.registry.handlers, self.registry.hooks)

        with closing(ForkServer(child_main)) as server:
            yield server

    def _executor_for(
        self,
        handler: Handler,
        contexts: CallContexts,
        fork_server: "ForkServer | None",
        forked: list[Handler],
    ) -> "Executor | None":
        from shardq._worker.runners import InThread

        if not handler.in_child_process:
            return None if handler.is_async else InThread(handler, contexts)
        if not fork_server or handler not in forked:
            raise InvalidArgument(f'{handler.name} has executor="process", so a hook cannot add it')
        from shardq._worker.processes.pool import ProcessPool

        return ProcessPool(
            fork_server,
            forked.index(handler),
            self.controls.monitor.max_memory,
            lambda abandon: self.stop(abandon=abandon),
            has_dependencies=bool(handler.providers),
        )

    async def _work(
        self, client: Client, fork_server: "ForkServer | None", forked: list[Handler]
    ) -> None:
        # Programs that only enqueue do not pay for importing this.
        from shardq._worker.run import WorkerRun

        self.controls.monitor.on_start()
        loop = asyncio.get_running_loop()
        contexts = CallContexts([each.propagated for each in self.registry.handlers], loop)
        handlers = {
            replace(handler, queues=queues): self._executor_for(
                handler, contexts, fork_server, forked
            )
            for handler, queues in self._selected().items()
        }
        run = WorkerRun(
            handlers,
            client,
            name=self._name or default_worker_name(),
            grace=self._grace,
            contexts=contexts,
            controls=self.controls,
            on_failure=self.registry.hooks.on_failure,
            is_fork_server_alive=fork_server.is_alive if fork_server else lambda: True,
        )
        log.info("working on %s", _listed([name for each in handlers for name in each.queues]))
        with ExitStack() as stack:
            if any(each.needs_loop and not each.in_child_process for each in handlers):
                stack.enter_context(containing_exits(loop))
            if self.controls.on_started:
                self.controls.on_started()
            await self._wait_for(asyncio.wrap_future(in_thread(run.run, "main loop")))

    async def _wait_for(self, ended: asyncio.Future[None]) -> None:
        """A cancellation is a stop, and a second one abandons running tasks."""
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            self.stop()
            try:
                await asyncio.shield(ended)
            except asyncio.CancelledError:
                self.stop(abandon=True)
                await ended
            raise

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """Not the loop's signal handlers, which would wait for a handler that blocks it."""
        signals = 0

        def on_signal(number: int, _: object) -> None:
            nonlocal signals
            signals += 1
            # A hook may never return.
            if signals > 2:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self.controls.request_stop(abandon=signals > 1)

        with handling_stop_signals(on_signal):
            yield


def _listed(queues: list[str]) -> str:
    return ", ".join(queues[:20]) + (", ..." if queues[20:] else "")
