"""An application's outbox, with calls of every kind: new, held and refused.

That of Postgres is in the recorded database. That of Django's other databases is recorded from
SQLite, by this file as a program, since Django can be set up only once in a process.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial

import psycopg

import shardq
from shardq._client.outbox import schema
from shardq._relay.relay import Relay
from shardq._relay.store import connect_to
from tests.released.common import DECADES, as_json, tasks_in
from tests.support.paths import ROOT
from tests.support.waiting import eventually

NAME = "format_3.outbox"
DUE, EXPIRY = datetime(2100, 1, 2, tzinfo=UTC), datetime(2200, 1, 2, tzinfo=UTC)
LARGE = b"ab" * (1 << 20)


@contextmanager
def _relaying(relay):
    crashes = []
    relay.start(crashes.append)
    try:
        with relay.open_store() as store:
            yield store
    finally:
        relay.close()
    assert not crashes


def _write(client, connection, relay, queue):
    within, full = client.within(connection), f"{queue}.full"
    client.update_queue(full, max_pending=1)
    client.enqueue(full, key="first")
    for key in ("cancelled", "moved", "signalled"):
        client.enqueue(queue, key=key, delay=DECADES)
    within.enqueue(full, "held", key="held")
    within.publish(f"{queue}.topic", "refused", key="refused")
    with _relaying(relay) as store:
        eventually(lambda: (store.counts().held, store.counts().refused) == (1, 1))

    options = {"tenant": "acme", "priority": 3, "max_attempts": 2, "headers": {"é": "😀"}}
    times = {"due_time": DUE, "expire_time": EXPIRY}
    within.enqueue(queue, "old", key="new", group="g", tenant="acme")
    within.enqueue(
        queue, b"\0\xff", key="new", group="g", on_conflict="replace", **options, **times
    )
    within.publish(f"{queue}.topic", "published", key="published")
    within.publish("nobody.listens", allow_unrouted=True)
    within.cancel(queue, "cancelled")
    within.reschedule(queue, "moved", due_time=DUE)
    within.signal(queue, "signalled", "data", name="name", error="error")
    within.reschedule(full, "held", due_time=DUE)


def _forward(client, relay, queue):
    full = f"{queue}.full"
    client.update_queue(queue, topics=[f"{queue}.topic"])
    client.cancel(full, "first")
    with _relaying(relay) as store:
        assert store.retry_refused([], every=True) == 1
        eventually(lambda: not store.counts().backlog)
        assert (store.counts().refused, store.counts().dropped) == (0, 0)

    new = client.get(queue, "new", group="g")
    assert (new.raw_payload, new.due_time, new.expire_time) == (b"\0\xff", DUE, EXPIRY)
    assert (new.tenant, new.priority, new.max_attempts, new.headers) == ("acme", 3, 2, {"é": "😀"})
    for key in ("published", "refused"):
        assert client.get(queue, key).payload == key
    assert client.get(queue, "cancelled").state == "cancelled"
    assert client.get(queue, "moved").due_time == DUE
    [signal] = client.list_steps(queue, "signalled", include_results=True)
    assert (signal.name, signal.result, signal.error) == ("name", "data", "error")
    held = client.get(full, "held")
    assert (held.payload, held.due_time) == ("held", DUE)


def _on_sqlite(action, cluster, file):
    command = [sys.executable, "-m", __name__, action, cluster.target, file]
    subprocess.run(command, cwd=ROOT, check=True, timeout=100)


def fill(cluster):
    cluster.api.configure("postgres", max_payload=len(LARGE))
    with shardq.Client(cluster.target) as client, connect_to(cluster.dsn) as connection:
        connection.execute(schema.script())
        _write(client, connection, Relay(partial(connect_to, cluster.dsn), client), "postgres")
        client.within(connection).enqueue("postgres", LARGE, key="large")
        connection.execute("SELECT shardq.enqueue('postgres', 81, key => 'by SQL')")
    _on_sqlite("write", cluster, file := cluster.folder / "outbox.sqlite3")
    with closing(sqlite3.connect(file)) as connection:
        return {"sqlite": list(connection.iterdump())}


def shown(api):
    return as_json(tasks=tasks_in(api, ["postgres", "postgres.full", "sqlite", "sqlite.full"]))


def carry_on(cluster, notes):
    with psycopg.connect(cluster.dsn) as connection:
        connection.execute(schema.script())
    with shardq.Client(cluster.target) as client:
        _forward(client, Relay(partial(connect_to, cluster.dsn), client), "postgres")
        assert client.get("postgres", "large").raw_payload == LARGE
        assert client.get("postgres", "by SQL").payload == 81
    with closing(sqlite3.connect(file := cluster.folder / "outbox.sqlite3")) as connection:
        connection.executescript("\n".join(notes["sqlite"]))
    _on_sqlite("forward", cluster, file)


def _in_django(action, target, file):
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": file}
    settings.configure(INSTALLED_APPS=["shardq.django"], DATABASES={"default": database})
    django.setup()
    call_command("migrate", verbosity=0)
    from shardq._relay.django import relay_for

    with shardq.Client(target) as client:
        if action == "write":
            _write(client, connection, relay_for("default", client), "sqlite")
        else:
            _forward(client, relay_for("default", client), "sqlite")


if __name__ == "__main__":
    _in_django(*sys.argv[1:])
