"""Cancels a child's call on request, so that its dependencies clean up before the kill."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

from shardq._model.task import Task
from shardq._worker.processes.fork_server import INTERRUPT_SIGNAL


class Interruption:
    """A child that has been interrupted is not used again."""

    def __init__(self) -> None:
        self._has_come = False
        self._tasks: list[Task] = []
        self._async_call: asyncio.Task[Any] | None = None

    def listen(self) -> None:
        signal.signal(INTERRUPT_SIGNAL, self._on_signal)

    async def during(
        self, call: Coroutine[Any, Any, list[object]], tasks: list[Task], is_async: bool
    ) -> list[object]:
        try:
            self._async_call, self._tasks = asyncio.current_task() if is_async else None, tasks
            if self._has_come:
                raise asyncio.CancelledError
            return await call
        except asyncio.CancelledError as error:
            call.close()
            return [error] * len(tasks)
        finally:
            self._tasks = []

    def _on_signal(self, *_: object) -> None:
        had_come, self._has_come = self._has_come, True
        if had_come or not self._tasks:
            return
        for task in self._tasks:
            task.lease_lost = True
        call = self._async_call
        if call and asyncio.current_task(call.get_loop()) is not call:
            call.get_loop().call_soon_threadsafe(call.cancel)
        else:
            raise asyncio.CancelledError
