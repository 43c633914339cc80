"""The outbox inside an application: its lifespan, its context, and the kit on its connections."""

import asyncio
import signal
from contextvars import ContextVar

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import shardq
from shardq._relay.database import dsn_of
from shardq._relay.relay import Relay
from shardq.testing import Kit
from tests.sdk.relay import test_drivers as drivers
from tests.sdk.relay.conftest import exists, keys_in
from tests.support.waiting import eventually

WRITTEN = {"payload": b"\xff\0", "key": drivers.AWKWARD, "delay": 60}


@pytest.fixture
def kit(client, cluster):
    return Kit(client, cluster.target)


@pytest.mark.parametrize(
    "begin",
    [
        drivers.in_psycopg,
        drivers.in_psycopg2,
        drivers.in_psycopg2_cursor,
        drivers.in_sqlalchemy,
        drivers.in_scoped_session,
    ],
)
def test_the_kit_relays_any_blocking_connection(kit, client, dsn, queue, begin):
    with begin(dsn) as connection:
        client.within(connection).enqueue(queue, **WRITTEN)
        kit.relay(connection)
        assert client.get(queue, drivers.AWKWARD).raw_payload == b"\xff\0"


@pytest.mark.parametrize(
    "begin", [drivers.in_async_psycopg, drivers.in_asyncpg, drivers.in_async_session]
)
def test_the_kit_relays_any_async_connection(kit, client, dsn, queue, begin):
    async def main():
        async with begin(dsn) as connection:
            await shardq.AsyncClient().within(connection).enqueue(queue, **WRITTEN)
            await kit.relay(connection)
            assert client.get(queue, drivers.AWKWARD).raw_payload == b"\xff\0"

    asyncio.run(main())


def test_what_the_kit_relays_after_a_commit_is_gone_for_good(kit, client, dsn, store, queue):
    async def main():
        engine = create_async_engine(drivers.url(dsn, "+asyncpg"))
        async with AsyncSession(engine) as session:
            await shardq.AsyncClient().within(session).enqueue(queue, key="session")
            await session.commit()
            await kit.relay(session)
        await engine.dispose()

    asyncio.run(main())
    assert store.counts().backlog == 0
    with psycopg.connect(dsn) as connection:
        client.within(connection).enqueue(queue, key="psycopg")
        connection.commit()
        kit.relay(connection)
        assert store.counts().backlog == 0
    assert keys_in(client, queue) == {"session", "psycopg"}


def test_a_lifespan_relays_and_works_and_finishes_its_tasks(cluster, dsn, connection, store, queue):
    connection.execute("DROP SCHEMA shardq CASCADE")
    request_id, begun = ContextVar("request_id"), asyncio.Event()
    worker = shardq.Worker(shardq.Client(cluster.target, propagate={"id": request_id}))
    engine = create_async_engine(drivers.url(dsn, "+asyncpg"))

    @worker.task(queue)
    async def read() -> str:
        begun.set()
        await asyncio.sleep(0.1)
        return request_id.get()

    async def main():
        with pytest.raises(shardq.FailedPrecondition, match="shardq outbox init"):
            await shardq.Lifespan(worker, outbox=engine).__aenter__()
        lifespan = shardq.Lifespan(worker, outbox=engine, create_outbox=True)
        async with lifespan:
            request_id.set("r1")
            async with engine.begin() as transaction:
                await read.options(within=transaction, key="k").enqueue_async()
            await asyncio.wait_for(begun.wait(), 60)
            assert lifespan.why_unready() == []
        assert lifespan.why_unready()
        await engine.dispose()

    asyncio.run(main())
    assert worker.client.get(queue, "k").result == "r1"
    assert store.counts().relay is None


def test_a_lifespan_of_a_client_only_relays(client, dsn, connection, queue):
    async def main():
        lifespan = shardq.Lifespan(client, outbox=dsn)
        for key in "ab":
            async with lifespan:
                client.within(connection).enqueue(queue, key=key)
                eventually(lambda key=key: exists(client, queue, key))

    asyncio.run(main())


def test_a_worker_that_cannot_start_stops_its_application(worker):
    with pytest.raises(shardq.InvalidArgument, match="no handlers"):
        asyncio.run(shardq.Lifespan(worker).__aenter__())


@pytest.fixture
def terminations():
    """The SIGTERMs that this process gets, on which a web server would shut down."""
    received = []
    former = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    yield received
    signal.signal(signal.SIGTERM, former)


def run_until_terminated(lifespan, terminations, cause):
    async def main():
        async with lifespan:
            await asyncio.to_thread(eventually, lambda: terminations, 10)
            assert cause in lifespan.why_unready()[0]

    asyncio.run(main())


def test_a_worker_that_dies_stops_its_process(worker, terminations, caplog):
    worker.handler("no spaces")(lambda task: None)
    with pytest.raises(shardq.InvalidArgument, match="no spaces"):
        run_until_terminated(shardq.Lifespan(worker), terminations, "queue is 'no spaces'")
    assert "the worker has died" in caplog.text and len(terminations) == 1


def test_a_relay_that_dies_stops_its_process(client, dsn, terminations, caplog, monkeypatch):
    monkeypatch.setattr(Relay, "run", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_until_terminated(shardq.Lifespan(client, outbox=dsn), terminations, "by zero")
    assert "the relay has died" in caplog.text


def test_a_worker_that_the_program_stops_leaves_it_running(worker, queue, terminations):
    stopped = asyncio.Event()
    worker.handler(queue)(lambda task: None)

    @worker.on_stop
    async def note():
        stopped.set()

    async def main():
        async with shardq.Lifespan(worker):
            worker.stop()
            await stopped.wait()

    asyncio.run(main())
    assert not terminations


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"host": "/run/db"}, {"host": "/run/db"}),
        ({"host": "db", "password": "a b@c+%41"}, {"host": "db", "password": "a b@c+%41"}),
        ({"query": {"host": ["a:1", "b:2"]}}, {"host": "a,b", "port": "1,2"}),
        (
            {"query": {"ssl": "require", "prepared_statement_cache_size": "0"}},
            {"sslmode": "require"},
        ),
    ],
)
def test_a_relay_goes_where_the_engine_does(parts, expected):
    engine = create_async_engine(URL.create("postgresql+asyncpg", "app", database="shop", **parts))
    assert conninfo_to_dict(dsn_of(engine)) == {"user": "app", "dbname": "shop", **expected}


def test_an_engine_of_another_database_is_refused():
    with pytest.raises(shardq.InvalidArgument, match="must be a DSN"):
        dsn_of(create_engine("sqlite:///shop"))


def test_mistakes_are_named_without_the_password(client):
    with pytest.raises(shardq.InvalidArgument, match="outbox=engine"):
        shardq.Lifespan(client)
    with pytest.raises(shardq.InvalidArgument, match="must be a DSN") as refusal:
        asyncio.run(shardq.Lifespan(client, outbox="mysql://ada:hunter2@host/shop").__aenter__())
    assert "hunter2" not in str(refusal.value)
