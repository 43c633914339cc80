"""Makes a worker's calls one at a time, and settles them as a worker does."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context, copy_context
from functools import partial

from shardq._client.appends import store_all, unless_output_is_lost
from shardq._client.clients import Client
from shardq._consumer.settler import Settler
from shardq._lifespan import Host
from shardq._model import tracing
from shardq._model.task import Task
from shardq._transport.runtimes import finish
from shardq._worker.context import CallContexts
from shardq._worker.failures import Failures, Report
from shardq._worker.handler import Handler, settlements_for
from shardq._worker.registry import Registry, enter_lasting
from shardq.testing._loops import OwnLoop, RunningLoop


class Calls:
    def __init__(
        self, client: Client, registry: Registry, loop: OwnLoop | RunningLoop, host: Host | None
    ) -> None:
        self._client = client
        self._registry = registry
        self._loop = loop
        self._host = host

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """An application that hosts the worker runs its hooks itself."""
        if self._host:
            yield
            return
        hooks, lasting = self._registry.hooks, AsyncExitStack()
        await self._run_hooks(hooks.on_start)
        context = copy_context()
        try:
            await self._loop.run(enter_lasting(self._registry.handlers, lasting), context)
            yield
        finally:
            await self._loop.run(lasting.aclose(), context)
            await self._run_hooks(hooks.on_stop)

    async def make(self, handler: Handler, tasks: list[Task]) -> list[object]:
        """Returns the outcomes, once they are settled and `on_failure` has heard of them."""
        contexts = (self._host.context if self._host else copy_context()).run(
            CallContexts, [handler.propagated], self._loop.loop, is_idle=self._loop.is_idle
        )
        call = handler.perform(tasks, tracing.is_on())
        if handler.is_async:
            outcomes = await self._loop.run(call, contexts.new())
        elif handler.needs_loop:
            outcomes = await self._loop.run_beside(call, contexts.new())
        else:
            outcomes = contexts.new().run(finish, call)
        reports: list[Report] = []
        failures = Failures(contexts, lambda: [(handler, task) for task in tasks], reports.append)
        meant = settlements_for(tasks, outcomes, partial(failures.note, handler))
        await store_all(self._client.caller, tasks)
        settlements = list(map(unless_output_is_lost, tasks, meant))
        failures.on_refused([each for each in settlements if each not in meant])
        Settler(self._client, lambda send: send(), failures).add(_require_answer, None, settlements)
        for task, error, final, context in reports:
            for hook in self._registry.hooks.on_failure:
                await self._await(context.run(hook, task, error, final), context)
        return outcomes

    async def _run_hooks(self, hooks: Iterable[Callable[[], object]]) -> None:
        for hook in hooks:
            await self._await(hook(), copy_context())

    async def _await(self, returned: object, context: Context) -> None:
        if inspect.isawaitable(returned):
            await self._loop.run(_awaited(returned), context)


async def _awaited(work: Awaitable[object]) -> None:
    await work


def _require_answer(_: object, answered: bool) -> None:
    assert answered, "the kit's cluster did not answer a settlement; the log says why"
