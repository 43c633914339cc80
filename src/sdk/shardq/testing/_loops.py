"""The event loop that the kit runs async code on: its own, the test's, or the application's."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from shardq._transport.runtimes import finish
from shardq._worker.crossing import in_thread

T = TypeVar("T")


class OwnLoop:
    """It runs only while the test waits for it. Its methods never suspend."""

    is_idle = True

    def __init__(self, runner: asyncio.Runner) -> None:
        self._runner = runner
        self.loop = runner.get_loop()

    async def run(self, work: Coroutine[Any, Any, T], context: Context) -> T:
        return self._runner.run(work, context=context)

    async def run_beside(self, call: Coroutine[Any, Any, T], context: Context) -> T:
        """For the call of a `def` that needs the loop, but never suspends itself."""
        return context.run(finish, call)


class RunningLoop:
    """Without `awaited`, it runs on another thread than the test, and the methods never suspend."""

    is_idle = False

    def __init__(self, loop: asyncio.AbstractEventLoop, *, awaited: bool) -> None:
        self.loop = loop
        self._awaited = awaited

    async def run(self, work: Coroutine[Any, Any, T], context: Context) -> T:
        async def in_context() -> T:
            return await asyncio.create_task(work, context=context)

        ended = asyncio.run_coroutine_threadsafe(in_context(), self.loop)
        return await asyncio.wrap_future(ended) if self._awaited else ended.result()

    async def run_beside(self, call: Coroutine[Any, Any, T], context: Context) -> T:
        if not self._awaited:
            return context.run(finish, call)
        return await asyncio.wrap_future(in_thread(lambda: context.run(finish, call), "call"))
