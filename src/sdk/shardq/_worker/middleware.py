"""Generators that a call runs inside: middleware, and dependencies that clean up."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from shardq._model.task import Task
from shardq._worker.crossing import on_loop
from shardq.errors import InvalidArgument


class Middleware:
    def __init__(self, function: Callable[[Task], Any]) -> None:
        self.is_async = inspect.isasyncgenfunction(function)
        if not self.is_async and not inspect.isgeneratorfunction(function):
            raise InvalidArgument("a middleware must `yield` once, where the handler is to run")
        self._around = asynccontextmanager(function) if self.is_async else contextmanager(function)

    async def enter(self, task: Task, stack: AsyncExitStack, in_async_call: bool) -> None:
        around: Any = self._around(task)
        await enter(on_loop(around) if self.is_async and not in_async_call else around, stack)


async def enter(manager: Any, stack: AsyncExitStack) -> Any:
    """It may replace an exception but not swallow one, which would complete the task."""
    is_async = hasattr(manager, "__aenter__")

    async def leave(*raised: object) -> None:
        if is_async:
            await manager.__aexit__(*raised)
        else:
            manager.__exit__(*raised)

    value = await manager.__aenter__() if is_async else manager.__enter__()
    stack.push_async_exit(leave)
    return value
