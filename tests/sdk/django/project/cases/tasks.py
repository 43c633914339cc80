import asyncio
from contextvars import ContextVar

from django.db import connection
from shop.models import Order

import shardq
from cases.framework import tasks
from shardq.django import worker

own_worker = shardq.Worker()
request_id = ContextVar("request_id", default="unset")


class Declined(Exception):
    pass


@tasks.task
def echo(*args, **kwargs):
    return [args, kwargs]


@tasks.task
async def read_request_id():
    return request_id.get()


@tasks.task(queue_name="reports")
async def count_orders():
    await asyncio.sleep(0)
    return await Order.objects.acount()


@tasks.task(takes_context=True)
def flaky(context, failures):
    if context.attempt <= failures:
        raise Declined(f"attempt {context.attempt}\n" + "long " * 3000)
    return [error.exception_class_path for error in context.task_result.errors]


@tasks.task
def give_up():
    raise shardq.Fail("no such card")


@tasks.task
def unstorable():
    return object()


@tasks.task
def fan_out():
    return echo.enqueue("child").id


@tasks.task
def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@own_worker.task("own")
def own() -> int:
    return backend_pid.call()


@worker.task("async")
async def in_async() -> int:
    return await backend_pid.acall()


@worker.task("forked", executor="process")
def forked() -> int:
    return backend_pid.call()


@worker.task("version")
def version() -> str:
    return "before the edit"


_reading, _resume = asyncio.Event(), asyncio.Event()


@worker.task("cursor", concurrency=2)
async def share_a_connection(reads: bool) -> int:
    """One task holds a cursor open while others begin and end."""
    if not reads:
        await _reading.wait()
        return 0
    seen = 0
    async for _ in Order.objects.aiterator(chunk_size=1):
        _reading.set()
        await _resume.wait()
        seen += 1
    return seen


@worker.task("resume")
async def resume() -> None:
    _resume.set()
