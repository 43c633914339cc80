"""Run by pytest-django in the project, on Postgres and on SQLite."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from cases import tasks as app
from cases.framework import exceptions, signals, tasks
from django.core import checks
from django.db import connection, transaction
from django.utils import timezone
from shop.models import Order

import shardq
from shardq._relay import testing
from shardq.django import _backend, client, worker

Status = tasks.TaskResultStatus


@pytest.fixture(autouse=True)
def kit(shardq_kit):
    return shardq_kit


@pytest.fixture
def heard():
    events = []

    def note(signal, task_result, **_):
        events.append((names[signal], task_result.status, len(task_result.errors)))

    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}
    for signal in names:
        signal.connect(note)
    yield events
    for signal in names:
        signal.disconnect(note)


def test_a_task_carries_the_context_of_its_enqueue(db, kit, settings):
    settings.SHARDQ = {"PROPAGATE": {"request-id": "cases.tasks.request_id"}}
    results = [app.read_request_id.enqueue()]
    token = app.request_id.set("r1")
    with transaction.atomic():
        results.append(app.read_request_id.enqueue())
    app.request_id.set("the test's own")
    kit.run(worker)
    app.request_id.reset(token)
    for result in results:
        result.refresh()
    assert [result.return_value for result in results] == ["unset", "r1"]
    settings.SHARDQ = {"PROPAGATE": {"request-id": "cases.tasks.nothing"}}
    assert "shardq.E001" in [problem.id for problem in checks.run_checks()]


def test_a_large_task_goes_through_the_outbox_and_has_a_large_result(transactional_db, kit):
    client.update_queue("default", max_payload=8 << 20)
    text = "x" * (5 << 20)
    with transaction.atomic():
        result = app.echo.enqueue(text)
    kit.run(worker)
    result.refresh()
    assert (result.return_value == [[text], {}]) is True


def test_a_result_from_enqueue_to_finish(kit, heard):
    result = app.echo.using(priority=42).enqueue(1, ("é",), to={"a": None})
    assert result.status == Status.READY and len(result.id) < 64
    kit.run(worker)
    result.refresh()
    assert result.return_value == [[1, ["é"]], {"to": {"a": None}}]
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert result.attempts == 1 and result.worker_ids[0] and result.errors == []
    assert app.echo.get_result(result.id).task.priority == 42
    assert heard == [
        ("enqueued", Status.READY, 0),
        ("started", Status.RUNNING, 0),
        ("finished", Status.SUCCESSFUL, 0),
    ]
    with pytest.raises(exceptions.TaskResultMismatch):
        app.flaky.get_result(result.id)


def test_what_is_no_result(db):
    client.enqueue("default", "not Django's", key="plain")
    for wrong in ("", "nothing", "default:absent", "default:plain", "a b:c", "default:\0", 7):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            tasks.default_task_backend.get_result(wrong)


def test_a_payload_can_name_only_a_task(kit):
    client.enqueue("default", {"task": "os.getpid"})
    with pytest.raises(shardq.DecodeError, match="is not a Django task"):
        kit.run(worker)


def test_priorities(kit):
    given = [0, -100, 2, 100, -1, 1, 10]
    for priority in given:
        app.echo.using(priority=priority).enqueue(priority)
    assert [task.result[0][0] for task in kit.run(worker)] == sorted(given, reverse=True)


@pytest.mark.parametrize("use_tz", [True, False])
def test_deferral(db, kit, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    result = app.echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
    assert kit.run(worker, advance=timedelta(minutes=59)) == []
    assert len(kit.run(worker, advance=timedelta(minutes=2))) == 1
    result.refresh()
    assert isinstance(result.finished_at, datetime)
    assert timezone.is_aware(result.finished_at) == use_tz


def test_an_async_task_sees_the_tests_transaction(db, kit):
    Order.objects.create(quantity=1)
    result = async_to_sync(app.count_orders.aenqueue)()
    kit.run(worker)
    async_to_sync(result.arefresh)()
    assert result.return_value == 1


def test_each_attempts_error_is_kept(kit, heard):
    client.update_queue("default", max_attempts=3)
    recovers = app.flaky.enqueue(2)
    with pytest.raises(app.Declined):
        kit.run(worker)
    kit.run(worker, advance=3600, raise_errors=False)
    recovers.refresh()
    assert recovers.return_value == ["cases.tasks.Declined"] * 2 and recovers.attempts == 3
    assert [error.exception_class for error in recovers.errors] == [app.Declined] * 2
    assert recovers.errors[0].traceback.startswith("Traceback")

    heard.clear()
    fails = app.flaky.enqueue(9)
    kit.run(worker, advance=3600, raise_errors=False)
    fails.refresh()
    assert (fails.status, fails.attempts, len(fails.errors)) == (Status.FAILED, 3, 3)
    finished = [event[1:] for event in heard if event[0] == "finished"]
    assert finished == [(Status.READY, 1), (Status.READY, 2), (Status.FAILED, 3)]


def test_failures_that_are_final(kit, settings):
    results = [app.give_up.enqueue(), app.unstorable.enqueue(), app.echo.enqueue()]
    client.cancel(*results[2].id.split(":"))
    settings.TASKS = {
        "default": {"BACKEND": "shardq.django.Backend", "OPTIONS": {"MAX_ATTEMPTS": 1}}
    }
    results.append(app.flaky.enqueue(1))
    kit.run(worker, raise_errors=False)
    words = ["no such card", "cannot be stored", "cancelled", "long"]
    for result, word in zip(results, words, strict=True):
        result.refresh()
        [error] = result.errors
        assert result.status == Status.FAILED and word in error.traceback
        assert issubclass(error.exception_class, Exception)


def test_a_savepoint_that_is_rolled_back_takes_its_tasks_back(db, kit):
    with transaction.atomic():
        app.echo.enqueue("kept")
        with suppress(KeyError), transaction.atomic():
            app.echo.enqueue("lost")
            app.version.enqueue()
            async_to_sync(app.version.enqueue_async)()
            app.own.options(within=connection).enqueue()
            raise KeyError
        app.version.options(within=None, key="at once").enqueue()
    assert client.get("version", "at once")
    assert sorted(task.queue for task in kit.enqueued()) == ["default", "version"]
    assert kit.enqueued("default")[0].payload["args"] == ["kept"]


def test_a_task_that_enqueues_is_followed(db, kit):
    parent = app.fan_out.enqueue()
    kit.run(worker)
    parent.refresh()
    assert app.echo.get_result(parent.return_value).return_value == [["child"], {}]


def test_nothing_is_sent_before_a_real_commit(transactional_db, kit):
    with transaction.atomic():
        app.echo.enqueue()
        async_to_sync(app.version.enqueue_async)()
        assert list(client.list_tasks()) == []
    assert list(client.list_tasks()) == []
    assert len(kit.enqueued()) == 2
    asyncio.run(app.version.enqueue_async())
    assert len(list(client.list_tasks())) == 3


def test_a_result_is_ready_while_it_is_in_the_outbox(db, monkeypatch):
    monkeypatch.setattr(testing, "forward_all", lambda _: None)
    result = app.echo.enqueue(1)
    found = app.echo.get_result(result.id)
    assert (found.status, found.args, list(client.list_tasks())) == (Status.READY, [1], [])


def test_an_id_is_under_64_characters_whatever_its_queue(db, kit, monkeypatch):
    results = [app.echo.using(queue_name="q" * length).enqueue(length) for length in (30, 31, 128)]
    with monkeypatch.context() as patch:
        patch.setattr(testing, "forward_all", lambda _: None)
        assert [app.echo.get_result(each.id).args for each in results] == [[30], [31], [128]]
    kit.run(worker)
    # As in a process that has not seen these queues.
    monkeypatch.setitem(_backend._queues_seen, "default", set())
    for each in reversed(results):
        found = app.echo.get_result(each.id)
        assert len(each.id) < 64 and (found.id, found.return_value[0]) == (each.id, each.args)


@pytest.mark.django_db(databases="__all__")
def test_the_kit_with_transactions_in_two_databases(kit):
    app.echo.enqueue(1)
    for number, using in enumerate([("default", "ledger"), ("ledger", "default")], 2):
        with transaction.atomic(using[0]):
            with transaction.atomic(using[1]):
                app.echo.enqueue(number)
            with suppress(KeyError), transaction.atomic(using[1]):
                app.echo.enqueue(0)
                raise KeyError
    assert sorted(task.payload["args"] for task in kit.enqueued()) == [[1], [2], [3]]


def test_the_kit_overrides_the_settings(kit, settings):
    settings.SHARDQ = {"TARGET": "127.0.0.1:1", "TLS": True}
    client.close()
    app.echo.enqueue()
    assert len(kit.enqueued()) == 1


def test_mistakes_in_the_settings_are_named(settings):
    def ids():
        return sorted(each.id for each in checks.run_checks() if each.id.startswith("shardq"))

    assert ids() == []
    with pytest.raises(exceptions.TaskException, match="queue_name is 'a b'"):
        app.echo.using(queue_name="a b")
    settings.SHARDQ = {"URL": "", "DATABASE": "absent"}
    settings.TASKS = {
        "default": {"BACKEND": "shardq.django.Backend", "QUEUES": ["é"], "OPTIONS": {"TARGET": ""}}
    }
    assert ids() == ["shardq.E001", "shardq.E002", "shardq.E004", "shardq.E005"]
