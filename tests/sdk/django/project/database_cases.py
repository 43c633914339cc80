"""Run by pytest-django in the project, with real commits and real relays, on each vendor."""

import io
import json
import os
import secrets
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from random import Random

import pytest
from cases import tasks as app
from cases.framework import tasks
from django.core.management import call_command
from django.db import connection, connections, transaction
from shop.models import Order

import shardq
from shardq._client.outbox.django import databases
from shardq._relay.django import relay_for, store_for
from shardq.django import client, worker

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
ALIASES = ("default", "ledger", "audit")


class RollBack(Exception):
    pass


def eventually(fact):
    deadline = time.monotonic() + 30
    while not fact():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def queue():
    return f"django_{secrets.token_hex(4)}"


@contextmanager
def relaying(*aliases):
    with ExitStack() as stack:
        relays = [relay_for(alias, client) for alias in aliases or ALIASES]
        crashes = []
        for relay in relays:
            relay.start(crashes.append)
            stack.callback(relay.close)
        yield relays
    assert not crashes


def counts(alias="default"):
    return store_for(connections[alias]).counts()


def relayed(queue):
    """The first argument of each task that arrives."""
    with relaying():
        eventually(lambda: not any(counts(alias).backlog for alias in ALIASES))
    return sorted(task.payload["args"][0] for task in client.list_tasks(queue))


def test_a_task_runs_if_and_only_if_every_block_around_it_commits(queue):
    rng, numbers = Random(1), iter(range(10**6))

    def block(depth):
        """Returns the tasks that it has not rolled back."""
        kept = []
        with suppress(RollBack), transaction.atomic(using=rng.choice(ALIASES)):
            for _ in range(3):
                if depth and rng.random() < 0.6:
                    kept += block(depth - 1)
                else:
                    kept.append(next(numbers))
                    app.echo.using(queue_name=queue).enqueue(kept[-1])
            if rng.random() < 0.3:
                raise RollBack
            return kept
        return []

    kept = [number for _ in range(25) for number in block(3)]
    assert 50 < len(kept) < next(numbers) - 50
    assert list(client.list_tasks(queue)) == []
    assert relayed(queue) == kept


@pytest.mark.parametrize("order", [("default", "ledger"), ("ledger", "default")])
def test_the_task_commits_with_the_outer_transaction_whatever_the_hooks_do(order, queue):
    outer, inner = order
    with transaction.atomic(using=outer):
        with suppress(ZeroDivisionError), transaction.atomic(using=inner):
            transaction.on_commit(lambda: 1 / 0, using=inner)
            with pytest.raises(shardq.InvalidArgument, match="priority"):
                client.within(connection).enqueue(queue, priority=10)
            result = app.echo.using(queue_name=queue).enqueue(1)
        assert (counts(outer).backlog, counts(inner).backlog) == (1, 0)
    assert app.echo.get_result(result.id).status == tasks.TaskResultStatus.READY
    assert relayed(queue) == [1]


def test_what_cannot_be_promised_raises_at_the_call(queue, monkeypatch, settings):
    echo, has_outbox = app.echo.using(queue_name=queue), databases.has_outbox
    with monkeypatch.context() as patch:
        patch.setattr(databases, "has_outbox", lambda it: it.alias != "ledger" and has_outbox(it))
        with transaction.atomic(), transaction.atomic(using="ledger"):
            echo.enqueue(1)
        with transaction.atomic(using="ledger"), transaction.atomic():
            with pytest.raises(shardq.FailedPrecondition, match="--database ledger"):
                echo.enqueue(2)
            settings.SHARDQ = {"IGNORED_DATABASES": ["ledger"]}
            echo.enqueue(3)
    settings.SHARDQ = {}
    transaction.set_autocommit(False)
    try:
        with transaction.atomic(using="ledger"), pytest.raises(shardq.Error, match="by hand"):
            echo.enqueue(4)
        echo.enqueue(5)
        transaction.rollback()
        echo.enqueue(6)
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert relayed(queue) == [1, 3, 6]


def test_a_commit_while_the_cluster_is_down_loses_nothing(queue, settings):
    settings.SHARDQ = {"TARGET": os.environ["CLOSED_ADDRESS"]}
    client.close()
    with relaying("default"):
        with transaction.atomic():
            app.echo.using(queue_name=queue).enqueue(1)
        eventually(lambda: counts().relay_trouble)
    settings.SHARDQ = {}
    client.close()
    assert relayed(queue) == [1] and counts().relay is None


def test_a_call_outside_a_transaction_does_not_overtake_one_in_the_outbox(queue):
    post = worker.task(queue, group="account")(lambda amount: None)
    with transaction.atomic():
        post.enqueue(100)
    post.enqueue(-100)
    assert post.options(group="other").enqueue(1).outcome == "created"
    with relaying("default"):
        eventually(lambda: not counts().backlog)
    assert post.enqueue(5).outcome == "created"
    account = sorted(client.list_tasks(queue, group="account"), key=lambda task: task.create_time)
    assert sorted(task.payload["amount"] for task in account[:2]) == [-100, 100]


def test_held_dropped_and_refused_calls_and_the_command(queue):
    def command(*arguments):
        call_command("shardq_outbox", *arguments, stdout=(printed := io.StringIO()))
        return printed.getvalue()

    client.update_queue(queue, max_pending=1)
    client.enqueue(queue, key="takes the room")
    before, within = counts(), client.within(connection)
    with transaction.atomic():
        within.enqueue(queue, b"\0\xff", key="k", group="g😀", delay=60, headers={"é": "☃"})
        within.cancel(queue, "k", group="g😀")
        # MySQL would take these names for those above.
        within.enqueue(queue.upper(), key="k", group="G😀")
        within.cancel(queue, "absent")
        for key in ("kept", "discarded"):
            within.publish(f"{queue}.paid", key=key)
    with relaying("default", "default") as relays:
        eventually(lambda: (counts().backlog, counts().held, counts().refused) == (2, 2, 2))
        assert sum(relay.is_leading for relay in relays) == 1
        assert client.get(queue.upper(), "k", group="G😀")
        status = json.loads(command("status", "--json"))
        assert "max_pending" in status["most_held"][0]["reason"] and status["relay"]
        client.update_queue(queue, max_pending=None, topics=[f"{queue}.*"])
        assert "Discarded 1" in command("discard", str(status["latest_refused"][0]["id"]))
        assert "Put back 1" in command("retry", "--all")
        eventually(lambda: not counts().backlog and counts().forwarded == before.forwarded + 4)
    assert (counts().dropped, counts().refused) == (before.dropped + 1, 0)
    task = client.get(queue, "k", group="g😀")
    assert (task.state, task.raw_payload, task.headers) == ("cancelled", b"\0\xff", {"é": "☃"})
    assert client.get(queue, "kept")


@pytest.mark.skipif(connection.vendor == "sqlite", reason="it has one writer at a time")
def test_a_late_commit_is_not_skipped_and_holds_nobody_up(queue):
    written, may_commit = threading.Event(), threading.Event()

    def write_slowly():
        with transaction.atomic():
            client.within(connection).enqueue(queue, key="late")
            written.set()
            may_commit.wait(60)
        connection.close()

    slow = threading.Thread(target=write_slowly)
    slow.start()
    try:
        written.wait(60)
        client.within(connection).enqueue_many(shardq.NewTask(queue) for _ in range(50))
        with relaying("default"):
            eventually(lambda: not counts().backlog)
            may_commit.set()
            eventually(lambda: len(list(client.list_tasks(queue))) == 51)
    finally:
        may_commit.set()
        slow.join()


def test_a_relay_fails_no_transaction_that_reads_and_then_writes(queue):
    client.within(connection).enqueue(queue, key="earlier")
    with relaying("default") as [relay]:
        eventually(lambda: relay.totals["forwarded"])
        client.within(connection).enqueue(queue, key="k")
        with transaction.atomic():
            Order.objects.count()
            eventually(lambda: len(list(client.list_tasks(queue))) == 2)
            # The relay has a row to delete now. This covers a renewal of its lease too.
            time.sleep(1.2)
            Order.objects.create(quantity=1)
        eventually(lambda: not counts().backlog)
