"""Makes the worker that `manage.py shardq_worker` runs, in each of its processes."""

import sys
from collections.abc import AsyncIterator, Callable, Collection, Iterator

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.db import close_old_connections, connections, reset_queries
from django.utils.module_loading import autodiscover_modules

from shardq._model.task import Task
from shardq._worker.middleware import Middleware
from shardq._worker.worker import Worker
from shardq._workflows.waker import Waker

# Those that are running in this process.
_async_tasks: set[Task] = set()


def load_worker(queues: Collection[str], concurrency: int) -> Worker:
    if not apps.ready:
        django.setup()
    from shardq.django._project import add_django_tasks, worker

    autodiscover_modules("tasks")
    for other in _workers_of_apps():
        if other is not worker:
            worker.registry.adopt(other.registry)
    # All the tasks have now been found, so the run need not look again.
    add_django_tasks(worker, queues, concurrency)
    worker.registry.complete = None
    for handler in worker.registry.handlers:
        # A workflow only decides, and makes no queries.
        if not isinstance(handler.function, Waker):
            renew = _renew_connections_async if handler.is_async else _renew_connections
            handler.middleware = [Middleware(renew), *handler.middleware]
    # The children of the process executor must not share those that imports have opened.
    connections.close_all()
    return worker


def _workers_of_apps() -> list[Worker]:
    modules = [sys.modules.get(f"{app.name}.tasks") for app in apps.get_app_configs()]
    values = [value for module in modules if module for value in vars(module).values()]
    # isinstance would evaluate Django's lazy objects.
    return list(dict.fromkeys(value for value in values if issubclass(type(value), Worker)))


def _renew_connections(task: Task) -> Iterator[None]:
    """Not a part of the worker itself: in the test kit it would end the test's transaction."""
    _before_task(close_old_connections)
    try:
        yield
    finally:
        close_old_connections()


async def _renew_connections_async(task: Task) -> AsyncIterator[None]:
    """Django makes all async functions' queries on one thread, so they share its connections."""
    _async_tasks.add(task)
    try:
        await sync_to_async(_before_task)(_close_old_unless_shared)
        yield
    finally:
        try:
            await sync_to_async(_close_old_unless_shared)()
        finally:
            _async_tasks.discard(task)


def _close_old_unless_shared() -> None:
    """Another task may be in the middle of a cursor, as with `aiterator`."""
    if len(_async_tasks) <= 1:
        close_old_connections()


def _before_task(close_old: Callable[[], None]) -> None:
    reset_queries()
    close_old()
    # Django would notice that the server has dropped one only when the task failed on it.
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()
