"""Background tasks and their owner."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundTasks:
    """Owns background tasks. If one fails, `until` raises its error, which stops the owner.

    asyncio.TaskGroup would cancel the owner instead, in the middle of its ordered shutdown.
    """

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._failed = asyncio.Event()
        self._failure: BaseException | None = None

    def start(self, name: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (failure := task.exception()) and not self._failure:
            failure.add_note(f"in the background task {task.get_name()!r}")
            self._failure = failure
            self._failed.set()

    async def until(self, event: asyncio.Event) -> None:
        waits = [asyncio.create_task(each.wait()) for each in (event, self._failed)]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if self._failure:
            raise self._failure

    async def __aenter__(self) -> "BackgroundTasks":
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=1)


class Wakeup:
    """Wakes the one task that waits, if it does. Unlike an event, it remembers nothing.

    So wait in a loop, on a condition. It costs a small part of what `asyncio.Event` does.
    """

    def __init__(self) -> None:
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.Future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event was set within the time."""
    if not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
    return event.is_set()


async def poll_until(is_done: Callable[[], object], seconds: float) -> None:
    """Returns after that time at the latest."""
    give_up = time.monotonic() + seconds
    while not is_done() and time.monotonic() < give_up:
        await asyncio.sleep(0.01)
