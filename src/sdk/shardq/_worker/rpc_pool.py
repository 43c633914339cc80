"""Threads that make the worker's RPCs. They are daemons, so a dead router delays no exit."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_MOST_THREADS = 64


class RpcPool:
    def __init__(self, spawn: Callable[[str, Callable[[], None]], None]) -> None:
        self._spawn = spawn
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(_MOST_THREADS)

    def submit(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            self._spawn("settle", self._work)

    def close(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            call()
            self._idle.release()
        self.close()
