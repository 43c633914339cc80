"""The context variables that a handler's call sees."""

import asyncio
import decimal
from collections.abc import Iterable
from contextvars import Context, copy_context

from shardq._model.propagation import Variables
from shardq._model.running import running_tasks as running_tasks
from shardq._model.task import Task
from shardq._worker.crossing import CallLoop, call_loop
from shardq.errors import FailedPrecondition


def current_task() -> Task:
    """The task that this code is running for. Raises FailedPrecondition outside of one."""
    tasks = running_tasks.get([])
    if len(tasks) != 1:
        where = "in a batch of several" if tasks else "outside of a worker's call"
        raise FailedPrecondition(f"there is no current task {where}")
    return tasks[0]


class CallContexts:
    """Gives each call a copy of the context in which this was made, so no call sees another's."""

    def __init__(
        self,
        propagated: Iterable[Variables],
        loop: asyncio.AbstractEventLoop,
        *,
        is_idle: bool = False,
    ) -> None:
        """Only a task's own headers set the `propagated` variables. See `CallLoop` for the rest."""
        left_out = {variable for some in propagated for variable in some.values()}
        self._original = Context()
        for variable, value in copy_context().items():
            if variable not in left_out:
                self._original.run(variable.set, value)
        self._original.run(call_loop.set, CallLoop(loop, is_idle))
        self._has_decimal = any(isinstance(v, decimal.Context) for v in self._original.values())

    def new(self) -> Context:
        context = self._original.copy()
        if self._has_decimal:
            # Precision and rounding are changed in place, so a shallow copy would share them.
            context.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
        return context
