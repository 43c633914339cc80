"""A relay against a real database and a real cluster."""

import psycopg
import pytest

import shardq
from tests.sdk.relay.conftest import drained, enqueue_numbers, exists, keys_in, take_in_order
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


def test_a_late_commit_is_not_skipped_and_holds_nobody_up(
    start_relay, client, dsn, connection, store, queue
):
    start_relay(client)
    with psycopg.connect(dsn) as slow:
        client.within(slow).enqueue(queue, key="late")
        enqueue_numbers(connection, queue, range(3))
        drained(store)
        assert keys_in(client, queue) == {"n0", "n1", "n2"}
        connection.execute(f"SELECT shardq.cancel('{queue}', 'n0')")
    connection.execute(f"SELECT shardq.cancel('{queue}', 'late')")
    assert drained(store).dropped == 0
    assert client.get(queue, "late").state == "cancelled"


def test_calls_on_one_task_apply_in_order(start_relay, client, connection, store, queue):
    client.update_queue(queue, topics=[queue])
    within = client.within(connection)
    with connection.transaction():
        for key in map(str, range(20)):
            within.publish(queue, 1, key=key, delay=60)
            within.cancel(queue, key)
            within.enqueue(queue, 2, key=key, on_conflict="ensure", delay=60)
            within.enqueue(queue, 3, key=key, on_conflict="replace", delay=60)
            within.signal(queue, key, "first", name="s")
            within.signal(queue, key, "second", name="s")
            within.reschedule(queue, key)
    start_relay(client)
    counts = drained(store)
    assert (counts.forwarded, counts.dropped, counts.refused) == (140, 0, 0)
    assert client.get_queue(queue).stats.due == 20
    for task in client.list_tasks(queue):
        assert task.payload == 3
        assert [step.result for step in client.list_steps(queue, task.key)] == ["first", "second"]


def test_what_finds_no_task_is_counted_and_what_is_refused_is_kept(
    start_relay, client, connection, store, queue
):
    within = client.within(connection)
    within.cancel(queue, "absent")
    within.reschedule(queue, "absent")
    within.cancel(queue, "absent", group="g")
    within.publish(queue, key="k")
    within.enqueue(queue, key="damaged")
    connection.execute("""UPDATE shardq.outbox SET options = '{"priority": "x"}' WHERE id = 5""")
    within.enqueue(queue, key="k")
    start_relay(client)
    counts = drained(store)
    assert (counts.forwarded, counts.dropped, counts.refused) == (1, 3, 2)
    damaged, unrouted = store.latest_refused()
    assert "priority" in damaged["reason"] and "no queue has a pattern" in unrouted["reason"]
    assert keys_in(client, queue) == {"k"}


def test_a_signal_that_finds_no_task_is_kept_and_can_be_sent_again(
    start_relay, client, connection, store, queue
):
    client.within(connection).signal(queue, "late", {"amount": 5}, name="paid")
    start_relay(client)
    counts = drained(store)
    assert (counts.dropped, counts.refused) == (0, 1)
    client.enqueue(queue, key="late")
    assert store.retry_refused([], every=True) == 1
    assert drained(store).refused == 0
    assert [step.result for step in client.list_steps(queue, "late")] == [{"amount": 5}]


def test_a_handle_waits_for_the_relay(start_relay, client, connection, queue):
    worker = shardq.Worker(client)

    @worker.task(queue)
    def double(number: int) -> int:
        worker.stop()
        return 2 * number

    handle = double.options(within=connection).enqueue(21)
    with pytest.raises(shardq.DeadlineExceeded, match="has its transaction committed"):
        handle.result(timeout=0.1)
    start_relay(client)
    worker.run()
    assert handle.result(timeout=30) == 42


def test_a_full_queue_holds_only_its_own_rows_and_keeps_their_order(
    start_relay, client, connection, store, queue
):
    client.update_queue(queue, max_pending=4)
    start_relay(client)
    enqueue_numbers(connection, queue, range(12), group="g")
    eventually(lambda: store.counts().held >= 8)
    within = client.within(connection)
    within.cancel(queue, "n11", group="g")
    within.enqueue(queue, 12, key="n12", group="g")
    enqueue_numbers(connection, f"{queue}.other", range(12), group="g")
    eventually(lambda: len(keys_in(client, f"{queue}.other")) == 12)
    [held] = store.held_by_destination()
    assert held["destination"] == queue and "max_pending" in held["reason"]

    client.update_queue(queue, max_pending=None)
    counts = drained(store)
    assert (counts.refused, counts.dropped) == (0, 0)
    assert take_in_order(client, queue, 12) == [*range(11), 12]


def test_the_revival_of_a_cancelled_task_waits_for_its_lease_to_end(
    start_relay, client, connection, store, queue
):
    client.enqueue(queue, key="k")
    [task] = next(client.pull(queue))
    client.cancel(queue, "k")
    client.within(connection).reschedule(queue, "k", delay=60)
    start_relay(client)
    eventually(lambda: store.counts().held == 1)
    client.settle({task: shardq.NotNow(delay=0)})
    assert drained(store).forwarded == 1
    assert client.get(queue, "k").state == "pending"


@pytest.mark.parametrize("call", ["enqueue", "publish"])
def test_a_call_that_is_held_again_stops_no_other_and_shows_its_latest_reason(
    call, start_relay, client, connection, store, queue
):
    client.update_queue(queue, max_pending=1, topics=[queue])
    client.enqueue(queue, key="takes the room")
    start_relay(client)
    within = client.within(connection)
    getattr(within, call)(queue, key="waits")
    eventually(lambda: store.counts().held == 1)
    connection.execute("UPDATE shardq.outbox_held SET reason = 'an earlier one'")
    eventually(lambda: "max_pending" in store.held_by_destination()[0]["reason"])
    within.enqueue(f"{queue}.other", key="k")
    eventually(lambda: exists(client, f"{queue}.other", "k"))
    client.cancel(queue, "takes the room")
    assert drained(store).forwarded == 2


def test_with_the_cluster_down_commits_go_on_and_drain_later(
    start_relay, cluster, client, connection, store, queue
):
    with Proxy(cluster.routers[0].address) as proxy:
        start_relay(shardq.Client(proxy.address))
        enqueue_numbers(connection, queue, range(5))
        drained(store)
        proxy.cut()
        enqueue_numbers(connection, queue, range(5, 10))
        eventually(lambda: store.counts().held == 5)
        enqueue_numbers(connection, queue, range(10, 2500))
        assert store.counts().backlog == 2495
        proxy.heal()
        assert drained(store).refused == 0
    assert len(keys_in(client, queue)) == 2500
