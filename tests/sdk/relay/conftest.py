import os
import secrets
import signal
from functools import partial

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import shardq
from shardq._client.outbox import schema
from shardq._relay.relay import Relay
from shardq._relay.store import Store, connect_to
from shardq._transport.connection import Connection
from shardq.protocol.addresses import split_address
from shardq_cli.local.child import Child
from shardq_cli.local.postgres import PrivatePostgres
from tests.scenarios.cluster.test_middlemen import PGBOUNCER, accepts
from tests.support.cluster import free_address
from tests.support.cluster import shardq as shardq_command
from tests.support.postgres import query
from tests.support.waiting import eventually


@pytest.fixture(scope="session")
def app_postgres(tmp_path_factory):
    """On a port, since pgbouncer may run as a user who cannot open a private socket."""
    with PrivatePostgres(tmp_path_factory.mktemp("app"), split_address(free_address())[1]) as made:
        yield made


def new_database(postgres):
    name = f"app_{secrets.token_hex(4)}"
    query(postgres, f"CREATE DATABASE {name}")
    return make_conninfo(postgres.dsn, dbname=name)


@pytest.fixture(scope="module")
def database(app_postgres):
    return new_database(app_postgres)


@pytest.fixture
def dsn(database):
    """Of an application's database with an empty outbox."""
    with connect_to(database) as connection:
        connection.execute("DROP SCHEMA IF EXISTS shardq CASCADE")
        connection.execute(schema.script())
    return database


@pytest.fixture
def connection(dsn):
    with psycopg.connect(dsn, autocommit=True) as made:
        yield made


@pytest.fixture
def store(dsn):
    with connect_to(dsn) as made:
        yield Store(made)


@pytest.fixture
def client(cluster):
    with shardq.Client(cluster.target) as made:
        yield made


@pytest.fixture
def start_relay(dsn):
    relays, crashes = [], []

    def start(client, through=dsn):
        relays.append(Relay(partial(connect_to, through), client))
        relays[-1].start(crashes.append)
        return relays[-1]

    yield start
    for relay in relays:
        relay.close()
    assert not crashes


@pytest.fixture
def spawn(tmp_path):
    children = []

    def spawn(*arguments, **options):
        log = tmp_path / f"{len(children)}.log"
        children.append(Child(shardq_command(*arguments), log, **options))
        return children[-1]

    yield spawn
    for child in children:
        child.stop(signal.SIGKILL)


@pytest.fixture
def pooled(dsn, tmp_path):
    """The same database through pgbouncer, which gives each transaction another session."""
    if not PGBOUNCER:
        pytest.skip("pgbouncer is not installed")
    host, port = address = split_address(free_address())
    name = conninfo_to_dict(dsn)["dbname"]
    settings = tmp_path / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\n{name} = {dsn}\n"
        f"[pgbouncer]\nlisten_addr = {host}\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        "server_reset_query_always = 1\n" + ("" if os.getuid() else "user = nobody\n")
    )
    pooler = Child([PGBOUNCER, settings], tmp_path / "pgbouncer.log")
    try:
        eventually(lambda: accepts(address))
        yield f"host={host} port={port} user=postgres dbname={name}"
    finally:
        pooler.stop()


def drained(store, timeout=60):
    eventually(lambda: store.counts().backlog == 0, timeout, "an empty outbox")
    return store.counts()


def keys_in(client, queue):
    return {task.key for task in client.list_tasks(queue)}


def enqueue_numbers(connection, queue, numbers, **options):
    tasks = (shardq.NewTask(queue, number, key=f"n{number}", **options) for number in numbers)
    shardq.Client().within(connection).enqueue_many(tasks)


def take_in_order(client, queue, number):
    """The payloads of a group's tasks, as they are delivered."""
    worker, seen = shardq.Worker(client), []

    @worker.handler(queue, concurrency=8)
    def note(task):
        seen.append(task.payload)
        if len(seen) == number:
            worker.stop()

    worker.run()
    return seen


def exists(client, queue, key):
    try:
        return client.get(queue, key)
    except shardq.NotFound:
        return None


@pytest.fixture
def attempts(monkeypatch):
    """The requests that relays have made."""
    made, attempt = [], Connection.attempt

    async def note(self, request, seconds):
        made.append(request)
        return await attempt(self, request, seconds)

    monkeypatch.setattr(Connection, "attempt", note)
    return made
