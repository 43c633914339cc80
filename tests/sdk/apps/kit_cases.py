"""Tests that use the kit as a user's would. test_kit.py runs them in a pytest of their own."""

import asyncio
import socket
import threading
from datetime import UTC, datetime, timedelta

import deadline
import debounce
import poller
import pytest

import shardq


def test_a_deadline_is_moved_and_cancelled(shardq_kit, capsys):
    tickets = {name: deadline.Ticket(name, name) for name in ("kept", "moved", "answered")}
    for ticket in tickets.values():
        deadline.open_ticket(ticket)
    deadline.move_deadline(tickets["moved"], timedelta(hours=1))
    deadline.answer(tickets["answered"])
    assert [task.key for task in shardq_kit.enqueued()] == ["moved", "kept"]
    assert shardq_kit.run(deadline.worker) == []
    shardq_kit.run(deadline.worker, advance=timedelta(days=1))
    assert capsys.readouterr().out == "Escalating: moved\nEscalating: kept\n"


def test_each_save_puts_off_the_indexing(shardq_kit):
    assert not list(shardq_kit.client.list_tasks())
    for revision in range(3):
        debounce.saved("page", revision, timedelta(hours=3))
        assert shardq_kit.run(debounce.worker, advance=timedelta(hours=2)) == []
    [task] = shardq_kit.run(debounce.worker, advance=timedelta(hours=1))
    assert task.payload == 2


def test_a_poller_runs_as_often_as_the_time_allows(shardq_kit):
    poller.watch("export", pause=3600)
    assert len(shardq_kit.run(poller.worker, advance=timedelta(hours=6))) == 3
    [task] = shardq_kit.run(poller.worker, advance=timedelta(hours=1))
    assert task.result == "ready at look 4"


def test_advance_passes_a_parks_time_out(shardq_kit):
    worker = shardq.Worker()

    @worker.task
    def approve() -> bool:
        if signal := shardq.current_task().signal:
            return signal.timed_out
        raise shardq.Park(timeout=timedelta(days=7))

    handle = approve.enqueue()
    assert [task.state for task in shardq_kit.run(worker, advance=timedelta(days=6))] == ["parked"]
    [task] = shardq_kit.run(worker, advance=timedelta(days=1))
    assert task.result is handle.result() is True


def test_advance_passes_schedules_expiry_and_retention(shardq_kit):
    worker, client = shardq.Worker(), shardq_kit.client
    worker.handler("report", "once")(lambda task: None)
    client.put_schedule("report", shardq.NewTask("report"), every=timedelta(hours=2))
    client.enqueue("unserved", key="k", expire_time=datetime.now(UTC) + timedelta(hours=5))
    client.enqueue("once", key="k")
    ran = shardq_kit.run(worker, advance=timedelta(hours=4))
    assert [task.queue for task in ran] == ["once", "report", "report"]
    assert client.get("unserved", "k").state == "pending"
    assert client.enqueue("once", key="k").outcome == "created"
    shardq_kit.run(worker, advance=timedelta(hours=1))
    assert client.get("unserved", "k").dead_reason == "expired"


def test_times_from_the_programs_own_clock_keep_their_meaning(shardq_kit):
    worker, hour = shardq.Worker(), timedelta(hours=1)
    worker.handler("tick")(lambda task: shardq.RunAgain(due_time=datetime.now(UTC) + hour))
    shardq_kit.client.enqueue("tick")
    assert len(shardq_kit.run(worker, advance=5.5 * hour)) == 6
    [task] = shardq_kit.enqueued()
    assert 0.4 * hour < task.due_time - datetime.now(UTC) < 0.5 * hour


def test_errors_are_raised_or_played_out(shardq_kit):
    worker, threads = shardq.Worker(), set()

    @worker.handler("divide")
    def divide(task):
        threads.add(threading.current_thread())
        return 1 / task.payload

    shardq_kit.client.enqueue("divide", 0, max_attempts=4)
    with pytest.raises(ZeroDivisionError):
        shardq_kit.run(worker)
    ran = shardq_kit.run(worker, advance=3600, raise_errors=False)
    assert [task.state for task in ran] == ["pending", "pending", "dead"]
    assert threads == {threading.current_thread()}


def test_an_async_test_runs_hooks_and_follow_ups_on_its_own_loop(shardq_kit):
    worker, loops = shardq.Worker(), []

    @worker.on_start
    async def start():
        loops.append(asyncio.get_running_loop())

    @worker.handler("count")
    async def count(task):
        loops.append(asyncio.get_running_loop())
        return shardq.Done(follow_ups=[shardq.NewTask("count", n) for n in range(task.payload)])

    async def main():
        assert len(await shardq_kit.run_async(worker)) == 8
        assert loops == [asyncio.get_running_loop()] * 9

    shardq_kit.client.enqueue("count", 3)
    asyncio.run(main())


def test_the_python_page(shardq_kit):
    import python_page

    client, worker = python_page.client, python_page.worker
    assert client.get_queue("resize").stats.done == 5000
    client.enqueue("refund", "order-81", key="k")
    client.enqueue_many(shardq.NewTask("index", text) for text in ("", "word"))
    shardq_kit.run(worker)
    assert [task.payload for task in shardq_kit.enqueued(state="dead")] == [""]
    client.signal("refund", "k")
    assert [task.result for task in shardq_kit.run(worker)] == ["refunded"]
    assert [task.payload for task in shardq_kit.enqueued("mail")] == ["order-81"]


def test_the_child_chain_of_the_chains_page(shardq_kit):
    from chains_page import client, worker

    worker.handler("route")(lambda task: 1200)
    client.start_chain([shardq.Step("provision")], id="order-81", resource="web-1")
    shardq_kit.run(worker)
    assert client.get_chain("order-81", resource="web-1").results["provision"] == 1200


def test_the_workers_page(shardq_kit):
    import workers_page

    handle = workers_page.count_primes.enqueue(30)
    export = workers_page.export.enqueue(3)
    shardq_kit.run(workers_page.worker)
    assert (handle.result(), export.result()) == (10, None)


def test_a_client_that_was_used_before_finds_the_new_cluster_empty(shardq_kit):
    assert not list(deadline.client.list_chains())
    assert not list(deadline.client.list_schedules())
    assert not list(deadline.client.list_queues())


@pytest.fixture
def used_elsewhere(monkeypatch):
    with socket.socket() as nobody, shardq.Client(timeout=5) as client:
        nobody.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SHARDQ_TARGET", f"127.0.0.1:{nobody.getsockname()[1]}")
        with pytest.raises((shardq.Unavailable, shardq.DeadlineExceeded)):
            client.wait("pay", "key", timeout=0.1)
        yield client


def test_a_client_that_was_used_before_the_kit_finds_it(used_elsewhere, shardq_kit):
    used_elsewhere.enqueue("pay")
    assert len(shardq_kit.enqueued("pay")) == 1


def test_the_workflows_page_runs_through_days_of_timers(shardq_kit):
    from workflows_page import handle, order, worker

    unapproved = order.enqueue(82)
    shardq_kit.run(worker, advance=timedelta(minutes=90))
    assert handle.result() == "shipped"
    assert unapproved.get().flow.waiting_for == "signal 'approval'"
    ran = shardq_kit.run(worker, advance=timedelta(days=2))
    assert [(task.queue, task.result) for task in ran][1:] == [
        ("refund", None),
        ("order", "refunded"),
    ]


def test_a_file_of_settings_is_applied_and_its_limits_hold_up_no_run(shardq_kit, tmp_path):
    (path := tmp_path / "shardq.toml").write_text(
        """
        [queues.mail]
        rate_limit = 50
        max_leased = 2
        max_pending = 100
        breaker = {}
        on_dead = "alerts"
        per_tenant = { rate_limit = 20 }
        [schedules.digest]
        queue = "mail"
        every = "1d"
        """
    )
    shardq_kit.apply(path)
    worker = shardq.Worker(shardq_kit.client)

    @worker.handler("mail")
    def send(task):
        return shardq.Fail("no address") if task.payload is None else None

    for number in range(6):
        shardq_kit.client.enqueue("mail", number, tenant="acme" * (number % 2))
    assert len(shardq_kit.run(worker)) == 6
    assert len(shardq_kit.run(worker, advance=timedelta(hours=25))) == 1
    assert [task.payload["error"] for task in shardq_kit.enqueued("alerts")] == ["no address"]
    assert shardq_kit.client.plan_settings(path).changes == []
