"""The kit with an application's loop, database and hooks. test_application.py runs these."""

import asyncio
import threading

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

import shardq


def price():
    return 100


worker, events = shardq.Worker(), []
worker.on_start(lambda: events.append("start"))
worker.on_stop(lambda: events.append("stop"))


@worker.middleware
async def around(task):
    await asyncio.sleep(0)
    yield


@worker.on_failure
async def notify(task, error, final):
    events.append((type(error), final))


@worker.task(max_attempts=2)
def share(people: int, cents: int = shardq.Depends(price)) -> int:
    return cents // people


@pytest.fixture(autouse=True)
def no_events():
    events.clear()


def test_a_replacement_may_build_on_the_original(shardq_kit):
    shardq_kit.override(price, lambda full=shardq.Depends(price): full // 2)
    share.enqueue(2)
    assert [task.result for task in shardq_kit.run(worker)] == [25]


def test_it_is_gone_in_the_next_test_which_is_async(shardq_kit):
    share.enqueue(2)
    assert [task.result for task in asyncio.run(shardq_kit.run_async(worker))] == [50]


def test_failure_hooks_are_called(shardq_kit):
    share.enqueue(0)
    shardq_kit.run(worker, advance=3600, raise_errors=False)
    assert events == ["start", (ZeroDivisionError, False), (ZeroDivisionError, True), "stop"]


def test_a_lifespan_runs_the_hooks_once_and_leaves_the_tasks_to_the_test(shardq_kit):
    async def main():
        async with shardq.Lifespan(worker):
            share.enqueue(4)
            with pytest.raises(shardq.FailedPrecondition, match="run_async"):
                shardq_kit.run(worker)
            assert not [each for each in threading.enumerate() if "main loop" in each.name]
            assert [task.result for task in await shardq_kit.run_async(worker)] == [25]

    asyncio.run(main())
    assert events == ["start", "stop"]


def test_a_live_application_works_by_itself(shardq_kit):
    shardq_kit.go_live()
    shardq_kit.override(price, lambda: 8)
    with TestClient(FastAPI(lifespan=shardq.Lifespan(worker, outbox=shardq_kit.database()))):
        assert share.enqueue(4).result(60) == 2


def test_a_pool_serves_several_runs_and_its_outbox_is_relayed(shardq_kit):
    own, engine = shardq.Worker(), create_async_engine(shardq_kit.database("asyncpg"))

    async def transaction():
        async with engine.begin() as connection:
            yield connection

    @own.task
    async def count_down(left: int, db=shardq.Depends(transaction)) -> int:
        if left:
            await count_down.options(within=db, delay=60).enqueue_async(left - 1)
        return await db.scalar(text(f"SELECT {left}"))

    count_down.enqueue(1)
    assert [task.result for task in shardq_kit.run(own)] == [1]
    assert [task.result for task in shardq_kit.run(own, advance=61)] == [0]
