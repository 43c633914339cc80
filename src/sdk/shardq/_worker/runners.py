"""Where handlers run: threads for `def`, the event loop for `async def`.

A thread or a coroutine takes jobs for as long as any wait, so a batch of quick tasks costs one
wake-up and not one each.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from shardq._wire.transports import finish
from shardq._worker.slots import HandlerSlots


class Runner(Protocol):
    def wake(self) -> None:
        """Jobs may be waiting. Any thread may say so."""

    def close(self) -> None: ...


class ThreadRunner:
    """Each thread that begins a job wakes or starts one more, unless one is already on its way."""

    def __init__(self, slots: HandlerSlots) -> None:
        self._slots = slots
        self._lock = threading.Lock()
        self._wakeups = threading.Semaphore(0)
        self._awake = 0
        self._asleep = 0
        self._waking = False
        self._closed = False

    def wake(self) -> None:
        with self._lock:
            if self._waking or self._closed or self._awake >= self._most_awake():
                return
            self._waking = True
            self._awake += 1
            if self._asleep:
                self._asleep -= 1
                self._wakeups.release()
                return
        name = f"shardq: {self._slots.handler.name}"
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wakeups.release(self._asleep + 1)

    def _most_awake(self) -> int:
        return self._slots.call_limit() + self._slots.overrunning

    def _work(self) -> None:
        slots = self._slots
        while not self._closed:
            with self._lock:
                self._waking = False
            self._drain()
            with self._lock:
                self._awake -= 1
                self._asleep += 1
            # A job that came after our last look may have found every thread awake.
            if slots.waiting:
                self.wake()
            self._wakeups.acquire()

    def _drain(self) -> None:
        slots = self._slots
        perform, concurrency = slots.handler.perform, slots.handler.concurrency
        while self._has_slot(concurrency) and (job := slots.begin_next()):
            if not self._waking and slots.waiting:
                self.wake()
            slots.end(job, finish(perform(job.tasks, job.traced)))

    def _has_slot(self, concurrency: int) -> bool:
        """False for a thread that is back from an overrun and has been replaced."""
        return self._awake <= concurrency or self._awake <= self._most_awake()


class LoopRunner:
    """A task for each job, so that it has its own context and can be cancelled alone."""

    def __init__(self, slots: HandlerSlots, loop: asyncio.AbstractEventLoop) -> None:
        self._slots = slots
        self._loop = loop
        self._context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._name = f"shardq: {slots.handler.name}"

    def wake(self) -> None:
        self._on_loop(self._fill)

    def close(self) -> None:
        pass

    def _on_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def _fill(self) -> None:
        slots = self._slots
        free = slots.call_limit() + slots.overrunning - len(self._tasks)
        for _ in range(min(free, slots.waiting)):
            self._spawn()

    def _spawn(self) -> None:
        context = self._context.copy()
        self._tasks.add(self._loop.create_task(self._work(), name=self._name, context=context))

    async def _work(self) -> None:
        # The job begins only now, so that one behind a blocked loop can still be released.
        slots, task = self._slots, asyncio.current_task()
        assert task
        if job := slots.begin_next():
            job.interrupt = partial(self._on_loop, task.cancel)
            slots.end(job, await slots.handler.perform(job.tasks, job.traced))
        self._tasks.discard(task)
        if slots.waiting and len(self._tasks) < slots.call_limit() + slots.overrunning:
            self._spawn()
