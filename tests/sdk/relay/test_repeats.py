"""A call that is sent again changes nothing, and a handle knows its own call."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import shardq
from shardq._client.functions import handle
from shardq._relay.sending import send
from shardq._relay.testing import forward
from shardq._transport.runtimes import finish
from tests.sdk.relay.conftest import drained


def send_each(client, rows):
    return [finish(send(client.caller, [row]))[row].fate for row in rows]


def test_a_frozen_relays_late_calls_do_no_harm(start_relay, client, connection, store, queue):
    client.update_queue(queue, topics=[queue])
    within = client.within(connection)
    within.cancel(queue, "k")
    within.enqueue(queue, "first", key="k", on_conflict="replace")
    within.publish(queue, "second", key="k", on_conflict="replace")
    within.signal(queue, "k", name="paid")
    within.cancel(queue, "k")
    within.reschedule(queue, "k", delay=60)
    late = store.read_new()
    start_relay(client)
    drained(store)
    client.enqueue(queue, "last", key="k", on_conflict="replace", delay=600)
    client.signal(queue, "k", name="shipped")
    before = client.get(queue, "k"), client.list_steps(queue, "k")
    send_each(client, reversed(late))
    task = client.get(queue, "k")
    assert (task.state, task.payload) == ("pending", "last")
    assert (task.id, task.due_time) == (before[0].id, before[0].due_time)
    assert client.list_steps(queue, "k") == before[1]


def test_a_row_whose_id_was_used_before_a_restore_is_a_new_call(client, connection, queue):
    client.enqueue(queue, key="k")
    for _ in range(2):
        connection.execute("TRUNCATE shardq.outbox RESTART IDENTITY")
        client.within(connection).signal(queue, "k", name="paid")
        forward(connection, client.caller)
    assert len(client.list_steps(queue, "k")) == 2


def test_an_operators_retry_is_a_new_call(start_relay, client, connection, store, queue):
    client.enqueue(queue, key="k")
    client.cancel(queue, "k")
    client.within(connection).signal(queue, "k", name="paid")
    start_relay(client)
    assert drained(store).refused == 1
    client.reschedule(queue, "k")
    assert store.retry_refused([], every=True) == 1
    assert drained(store).refused == 0 and len(client.list_steps(queue, "k")) == 1


@pytest.fixture
def double(client, queue):
    return shardq.Worker(client).task(queue)(lambda number: None)


def finish_next(client, queue):
    [task] = next(client.pull(queue))
    client.settle({task: shardq.Done(2 * task.payload["number"])})


@pytest.mark.parametrize("mode", ["ensure", "coalesce", "replace"])
def test_a_handle_is_not_that_of_an_earlier_task(mode, double, client, connection, queue):
    double.options(key="k").enqueue(1)
    finish_next(client, queue)
    later = double.options(key="k", on_conflict=mode, within=connection).enqueue(21)
    with pytest.raises(shardq.DeadlineExceeded):
        later.result(timeout=0.1)
    for too_early in (later.get, later.cancel, later.reschedule, later.signal):
        with pytest.raises(shardq.NotFound):
            too_early()
    forward(connection, client.caller)
    assert later.get().state == "pending"
    finish_next(client, queue)
    assert later.result(timeout=30) == 42


@pytest.mark.parametrize("mode", ["keep", "replace"])
def test_a_handle_never_reaches_another_tenants_task(mode, double, client, connection, queue):
    writing = double.options(key="k", on_conflict=mode, within=connection)
    own, refused = (writing.options(tenant=name).enqueue(1) for name in ("acme", "globex"))
    with pytest.raises(AssertionError, match="another tenant"):
        forward(connection, client.caller)
    finish_next(client, queue)
    assert own.result(timeout=30) == 2
    for use in (lambda: refused.result(timeout=5), refused.get, refused.cancel):
        with pytest.raises(shardq.FailedPrecondition) as raised:
            use()
        assert raised.value.reason == shardq.Reason.KEY_OF_OTHER_TENANT


def test_a_handle_whose_call_was_a_duplicate(double, client, connection, queue):
    double.options(key="k").enqueue(1)
    later = double.options(key="k", on_conflict="ensure", within=connection).enqueue(21)
    forward(connection, client.caller)
    finish_next(client, queue)
    assert later.result(timeout=30) == 2


def test_a_handle_whose_call_follows_a_running_task(double, client, connection, queue):
    double.options(key="k").enqueue(1)
    [running] = next(client.pull(queue))
    later = double.options(key="k", on_conflict="replace", within=connection).enqueue(21)
    forward(connection, client.caller)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(later.result, timeout=30)
        with pytest.raises(TimeoutError):
            result.result(timeout=0.2)
        client.settle({running: shardq.Done(2)})
        finish_next(client, queue)
        assert result.result() == 42


def test_a_handle_goes_by_times_once_its_id_may_be_forgotten(
    double, client, connection, queue, monkeypatch
):
    double.options(key="k").enqueue(1)
    finish_next(client, queue)
    later = double.options(key="k", on_conflict="replace", within=connection).enqueue(21)
    in_two_hours = handle._cluster_time() + timedelta(hours=2)
    monkeypatch.setattr(handle, "_cluster_time", lambda: in_two_hours)
    with pytest.raises(shardq.NotFound):
        later.get()
    connection.execute("UPDATE shardq.outbox SET options = options - 'request_id'")
    forward(connection, client.caller)
    finish_next(client, queue)
    assert later.result(timeout=30) == 42
