"""Calls the `on_failure` hooks, one at a time and in order, on no handler's thread."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from shardq._consumer.log import log
from shardq._consumer.threads import Threads
from shardq._worker.failures import Report

# After this long a hook is given up, so that one that hangs does not stop the worker.
_HOOK_SECONDS = 30
# With this many failures waiting for the hooks, the worker takes no more tasks.
_MOST_WAITING = 1000


class Notifier:
    def __init__(
        self, hooks: Sequence[Callable[..., Any]], loop: asyncio.AbstractEventLoop, threads: Threads
    ) -> None:
        self._hooks = hooks
        self._loop = loop
        self._threads = threads
        # The first is the one that the hooks are called for.
        self._waiting: deque[Report] = deque()
        self._lock = threading.Lock()
        self._has_warned = False
        self.is_full = False

    def add(self, report: Report) -> None:
        if not self._hooks:
            return
        with self._lock:
            self._waiting.append(report)
            self._note_length()
            if len(self._waiting) == 1:
                self._threads.spawn("on_failure", self._call_hooks)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def close(self) -> None:
        self._hooks = ()
        if self._waiting:
            log.warning("on_failure has not dealt with the last %d failures", len(self._waiting))

    def _note_length(self) -> None:
        self.is_full = len(self._waiting) >= _MOST_WAITING
        if self.is_full and not self._has_warned:
            log.warning("%d failures wait for on_failure, and so do new tasks", _MOST_WAITING)
        self._has_warned = bool(self._waiting) and (self._has_warned or self.is_full)

    def _call_hooks(self) -> None:
        while True:
            report = self._waiting[0]
            for hook in self._hooks:
                self._call(hook, report)
            with self._lock:
                self._waiting.popleft()
                self._note_length()
                if not self._waiting:
                    return

    def _call(self, hook: Callable[..., Any], report: Report) -> None:
        task, error, final, context = report
        ended: Future[BaseException | None] = Future()

        def call() -> None:
            try:
                if inspect.isawaitable(returned := hook(task, error, final)):
                    asyncio.run_coroutine_threadsafe(_bounded(returned), self._loop).result()
            except BaseException as raised:
                ended.set_result(raised)
            else:
                ended.set_result(None)

        self._threads.spawn("on_failure", lambda: context.copy().run(call))
        subject = f"the on_failure hook for task {task.key!r} in {task.queue}"
        if not wait([ended], _HOOK_SECONDS).done:
            log.error("%s has not returned after %g s", subject, _HOOK_SECONDS)
        elif raised := ended.result():
            log.error("%s failed", subject, exc_info=raised)


async def _bounded(work: Awaitable[object]) -> None:
    try:
        async with asyncio.timeout(_HOOK_SECONDS):
            await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"the hook raised {error!r}") from error
