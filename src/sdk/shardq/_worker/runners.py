"""Where handlers run: threads for `def`, the event loop for `async def`.

A thread or a coroutine takes jobs for as long as any wait, so a batch of quick tasks costs one
wake-up and not one each.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from shardq._transport.runtimes import finish
from shardq._worker.context import CallContexts
from shardq._worker.handler import Handler
from shardq._worker.job import Job
from shardq._worker.slots import HandlerSlots

# The loop is stuck if it takes this long to even look at the cancellation of a call.
_STUCK_SECONDS = 30
# A thousand asyncio tasks that all wait for their first step keep the garbage collector busy.
_TASKS_AT_ONCE = 32


class Runner(Protocol):
    def wake(self) -> None:
        """Jobs may be waiting. Any thread may say so."""

    def why_stuck(self) -> str | None: ...

    def close(self) -> None: ...


class Executor(Protocol):
    """Makes a call for a thread of a ThreadRunner, which waits for it."""

    def call(self, job: Job) -> list[object]: ...

    def close(self) -> None: ...


class InThread:
    def __init__(self, handler: Handler, contexts: CallContexts) -> None:
        self._perform = handler.perform
        self._contexts = contexts

    def call(self, job: Job) -> list[object]:
        job.call = call = self._perform(job.tasks, job.traced)
        return self._contexts.new().run(finish, call)

    def close(self) -> None:
        pass


class ThreadRunner:
    """Each thread that begins a job wakes or starts one more, unless one is already on its way."""

    def __init__(self, slots: HandlerSlots, executor: Executor) -> None:
        self._slots = slots
        self._executor = executor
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

    def why_stuck(self) -> str | None:
        return self._slots.why_stuck()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wakeups.release(self._asleep + 1)
        self._executor.close()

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
        call, concurrency = self._executor.call, slots.handler.concurrency
        while self._has_slot(concurrency) and (job := slots.begin_next()):
            if not self._waking and slots.waiting:
                self.wake()
            slots.end(job, call(job))

    def _has_slot(self, concurrency: int) -> bool:
        """False for a thread that is back from an overrun and has been replaced."""
        return self._awake <= concurrency or self._awake <= self._most_awake()


class LoopRunner:
    """A task for each job, so that it has its own context and can be cancelled alone."""

    def __init__(
        self, slots: HandlerSlots, loop: asyncio.AbstractEventLoop, contexts: CallContexts
    ) -> None:
        self._slots = slots
        self._loop = loop
        self._contexts = contexts
        # Tasks are made in this one, or they would be taken for tasks that a handler has started.
        self._outside_handlers = contexts.new()
        # When a cancellation that the loop has not yet seen was sent to it.
        self._cancelling_since: float | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._unbegun: set[asyncio.Task[None]] = set()
        self._name = f"shardq: {slots.handler.name}"

    def wake(self) -> None:
        self._on_loop(self._fill)

    def why_stuck(self) -> str | None:
        since = self._cancelling_since
        if since and time.monotonic() - since > _STUCK_SECONDS:
            return f"a call of {self._slots.handler.name} timed out, and the event loop is blocked"
        return self._slots.why_stuck()

    def close(self) -> None:
        pass

    def _cancel(self, task: asyncio.Task[None]) -> None:
        def cancel() -> None:
            self._cancelling_since = None
            task.cancel()

        self._cancelling_since = self._cancelling_since or time.monotonic()
        self._on_loop(cancel)

    def _on_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def _fill(self) -> None:
        """The last task to begin calls this again, and so does each that ends."""
        slots = self._slots
        if self._unbegun or not slots.waiting:
            return
        free = slots.call_limit() + slots.overrunning - len(self._tasks)
        count = min(free, slots.waiting, _TASKS_AT_ONCE)
        if spawned := self._outside_handlers.run(self._spawn, count):
            self._tasks.update(spawned)
            self._unbegun.update(spawned)
            spawned[-1].add_done_callback(self._replace_cancelled)

    def _spawn(self, count: int) -> list[asyncio.Task[None]]:
        create, new_context = self._loop.create_task, self._contexts.new
        return [create(self._work(), name=self._name, context=new_context()) for _ in range(count)]

    def _replace_cancelled(self, _: object) -> None:
        """A handler that cancels every task on the loop also ends those that have not begun."""
        if cancelled := {task for task in self._unbegun if task.done()}:
            self._tasks -= cancelled
            self._unbegun -= cancelled
            self._fill()

    async def _work(self) -> None:
        # The job begins only now, so that one behind a blocked loop can still be released.
        slots, task = self._slots, asyncio.current_task(self._loop)
        assert task
        if task not in self._unbegun:
            # An eager task factory has started it inside `_fill`, which has yet to count it.
            await asyncio.sleep(0)
        self._unbegun.discard(task)
        job = slots.begin_next()
        if job:
            if not self._unbegun:
                self._fill()
            job.set_interrupt(partial(self._cancel, task))
            job.call = call = slots.handler.perform(job.tasks, job.traced)
            slots.end(job, await call)
        self._tasks.discard(task)
        if not self._unbegun:
            self._fill()
