"""The only code that differs between the two clients: how to wait.

Everything above is written as coroutines. Over `Blocking` they never suspend, so `finish` runs
them to the end on the calling thread, with no event loop.
"""

import asyncio
import os
import socket
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

from shardq._transport.async_wire import AsyncWire
from shardq._transport.blocking_wire import BlockingWire
from shardq._transport.wire import Wire

T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("this needs an event loop; use shardq.AsyncClient")


class Latch(Protocol):
    def set(self) -> None: ...
    def is_set(self) -> bool: ...


# Wires work only for the owner that made them: a process's id, and its event loop. Without a loop
# that is the class of sockets, which changes when gevent patches it.
Owner: TypeAlias = tuple[int, Any]


class Runtime(Protocol):
    wire_type: ClassVar[type[Wire]]
    # A caller that is the only one now may be the first of many, once it has let the others run.
    callers_start_together: ClassVar[bool]

    def owner(self) -> Owner: ...

    def call_when_dropped(self, close: Callable[[], None]) -> object:
        """`close` is called if need be, once the result is dropped or its event loop ends."""

    def latch(self) -> Latch: ...
    async def wait(self, latch: Any, seconds: float | None = None) -> None: ...
    async def sleep(self, seconds: float) -> None: ...

    async def shielded(self, work: Coroutine[Any, Any, None]) -> None:
        """Run it so that it ends even if the caller is cancelled."""


class Blocking:
    wire_type: ClassVar[type[Wire]] = BlockingWire
    callers_start_together: ClassVar[bool] = False

    def owner(self) -> Owner:
        return os.getpid(), socket.socket

    def call_when_dropped(self, close: Callable[[], None]) -> object:
        # Nothing else holds these wires, and they close when they are collected.
        return None

    def latch(self) -> Latch:
        return threading.Event()

    async def wait(self, latch: threading.Event, seconds: float | None = None) -> None:
        latch.wait(seconds)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def shielded(self, work: Coroutine[Any, Any, None]) -> None:
        await work


class Asyncio:
    wire_type: ClassVar[type[Wire]] = AsyncWire
    callers_start_together: ClassVar[bool] = True

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def owner(self) -> Owner:
        return os.getpid(), asyncio.get_running_loop()

    def call_when_dropped(self, close: Callable[[], None]) -> object:
        # A loop closes an unfinished generator in both cases, and unlike with a task says nothing.
        async def suspended() -> AsyncGenerator[None, None]:
            try:
                yield
            finally:
                close()

        generator = suspended()
        finish(generator.asend(None))
        return generator

    def latch(self) -> Latch:
        return asyncio.Event()

    async def wait(self, latch: asyncio.Event, seconds: float | None = None) -> None:
        if seconds is None:
            await latch.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await latch.wait()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def shielded(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, name="shardq: send gathered tasks")
        self._running.add(task)
        task.add_done_callback(self._running.discard)
