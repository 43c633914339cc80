"""The tasks that the present code is running for."""

from contextvars import ContextVar

from shardq._model.task import Task

running_tasks: ContextVar[list[Task]] = ContextVar("shardq.running_tasks")
