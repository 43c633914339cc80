"""The transport through kombu and Celery's sending side, with no worker."""

import ast
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from kombu import Connection, Exchange, Queue
from kombu.exceptions import ChannelError, OperationalError

import shardq
import shardq.celery
from shardq.celery._names import Names
from shardq.celery._routing import Binding
from tests.sdk.celery.suite.comparing import compare
from tests.support.cluster import free_address
from tests.support.waiting import eventually


@pytest.fixture
def connection(shop):
    with shop.app.connection_for_read() as made:
        yield made


def consume(connection, queue, **options):
    received = []
    connection.Consumer([queue], on_message=received.append, **options).consume()
    return received


def drain(connection, received, count):
    while len(received) < count:
        connection.drain_events(timeout=30)
    return received


def test_a_task_is_stored_under_its_id(shop, client):
    eta = datetime.now(UTC) + timedelta(days=900)
    options = {"eta": eta, "priority": 200, "headers": {"shardq_tenant": "acme"}}
    result = shop.task("add").apply_async((1, 2), **options)
    task = client.get(shop.queue, result.id)
    assert (task.due_time, task.priority, task.tenant) == (eta, 9, "acme")
    assert task.headers["task"] == "add"


def test_a_task_that_expires_before_its_eta_is_due_then(shop, client):
    expires = datetime.now(UTC) + timedelta(hours=1)
    result = shop.task("add").apply_async((1, 2), countdown=7200, expires=expires)
    assert client.get(shop.queue, result.id).due_time == expires


def test_an_id_may_be_sent_twice(shop, client):
    for _ in range(3):
        shop.task("add").apply_async((1, 2), task_id="same")
    assert client.get_queue(shop.queue).stats.pending == 3


def test_a_send_whose_answer_was_lost_is_stored_once(shop, client, monkeypatch):
    enqueue, failures = shardq.Client.enqueue, [shardq.Unavailable("the answer was lost")]

    def lose_the_first_answer(*arguments, **options):
        enqueued = enqueue(*arguments, **options)
        if failures:
            raise failures.pop()
        return enqueued

    monkeypatch.setattr(shardq.Client, "enqueue", lose_the_first_answer)
    shop.task("add").delay(1, 2)
    assert not failures
    assert client.get_queue(shop.queue).stats.pending == 1


def test_a_body_travels_as_it_is(shop, connection):
    body = bytes(range(256)) * 3900
    connection.Producer().publish(
        body, routing_key="raw", headers={"a": [1]}, app_id="7", odd=object()
    )
    [message] = drain(connection, consume(connection, Queue("raw")), 1)
    assert (message.body, message.headers, message.properties["app_id"]) == (body, {"a": [1]}, "7")


def test_a_queue_may_allow_large_messages(shop, client, connection):
    client.update_queue(shop.queue, max_payload=8 << 20)
    shop.task("add").apply_async((text := "x" * (5 << 20), "y"))
    [message] = drain(connection, consume(connection, Queue("celery")), 1)
    assert (message.decode()[0] == [text, "y"]) is True


def test_too_large_a_message_is_refused_with_a_way_out(shop):
    with pytest.raises(shardq.InvalidArgument, match=r"(?s)max_payload.*task_compression"):
        shop.task("mark").delay("big", "x" * 2_000_000)
    shop.task("mark").apply_async(("big", "x" * 2_000_000), compression="gzip")


def test_a_foreign_payload_dies_alone(shop, client, connection):
    client.enqueue(shop.queue, {"not": "celery"}, key="foreign", priority=1)
    received = consume(connection, Queue("celery"))
    result = shop.task("add").delay(1, 2)

    def is_dead():
        try:
            connection.drain_events(timeout=0.05)
        except TimeoutError:
            return client.get(shop.queue, "foreign").state == "dead"

    eventually(is_dead)
    assert [each.headers["id"] for each in drain(connection, received, 1)] == [result.id]
    assert "not a Celery message" in client.get(shop.queue, "foreign").last_error


def test_the_prefetch_count_holds_and_acks_free_it(shop, connection):
    for number in range(3):
        shop.task("add").delay(number, 0)
    received = drain(connection, consume(connection, Queue("celery"), prefetch_count=2), 2)
    with pytest.raises(socket.timeout):
        connection.drain_events(timeout=0.3)
    received[0].ack()
    drain(connection, received, 3)


def test_a_requeued_message_is_redelivered_however_often(shop, client, connection):
    client.update_queue(shop.queue, max_attempts=1)
    result = shop.task("add").delay(1, 2)
    received = consume(connection, Queue("celery"))
    for count in range(1, 4):
        drain(connection, received, count)[-1].requeue()
    drain(connection, received, 4)[-1].reject()
    assert [each.delivery_info["redelivered"] for each in received] == [False, True, True, True]
    assert client.wait(shop.queue, result.id, timeout=30).state == "dead"


def test_closing_hands_back_what_is_not_acknowledged(shop, client):
    for number in range(2):
        shop.task("add").delay(number, 0)
    with shop.app.connection_for_read() as connection:
        drain(connection, consume(connection, Queue("celery")), 2)[0].ack()
    stats = client.get_queue(shop.queue).stats
    assert (stats.done, stats.pending, stats.leased) == (1, 1, 0)


def test_size_get_and_purge(shop, connection):
    queue = Queue("celery")(connection)
    with pytest.raises(ChannelError, match="NOT_FOUND"):
        queue.queue_declare(passive=True)
    assert (queue.purge(), queue.get()) == (0, None)
    for countdown in (None, None, 3600):
        shop.task("add").apply_async((1, 2), countdown=countdown)
    queue.get().ack()
    assert queue.queue_declare(passive=True).message_count == 2
    assert [shop.app.control.purge(), shop.app.control.purge()] == [2, 0]


def test_an_exchange_routes_by_the_senders_queues(shop, client):
    with ThreadPoolExecutor() as threads:
        threads.submit(
            shop.app.send_task, "add", exchange="media", routing_key="video.a.b"
        ).result()
    assert client.get_queue(f"{shop.namespace}.videos").stats.pending == 1
    with pytest.raises(LookupError, match=r"no queue is bound.*task_queues"):
        shop.app.send_task("add", exchange="media", routing_key="audio.cut")


def test_each_listener_gets_what_its_binding_matches(shop, connection):
    news = Exchange("news", "topic")
    everything = consume(connection, Queue("a", news, "#", exclusive=True), no_ack=True)
    some = consume(connection, Queue("b", news, "*.rain", exclusive=True), no_ack=True)
    for key in ("today.sun", "today.rain", "today.no.rain"):
        connection.Producer().publish(key, exchange="news", routing_key=key)
    drain(connection, everything, 3)
    assert [each.payload for each in drain(connection, some, 1)] == ["today.rain"]


def test_a_listener_that_expired_is_set_up_again(shop, client, connection, monkeypatch):
    monkeypatch.setattr("shardq.celery._listeners._CHECK_SECONDS", 0.1)
    received = consume(connection, Queue("a", Exchange("all", "fanout"), auto_delete=True))
    [listener] = client.list_queues(f"{shop.namespace}.celery.listener.")
    assert listener.idle_expiry == timedelta(minutes=1)
    client.delete_queue(listener.name)

    def hears():
        connection.Producer().publish("hello", exchange="all")
        with suppress(TimeoutError):
            connection.drain_events(timeout=0.1)
        return received

    assert eventually(hears)[0].payload == "hello"


def test_inspecting_again_and_again_takes_one_queue(shop, client):
    for _ in range(5):
        assert shop.app.control.ping(timeout=0.01) == []
    assert len(list(client.list_queues(f"{shop.namespace}.celery.listener."))) == 1


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.usefixtures("one_reply_address")
def test_a_reply_queue_is_there_before_each_command_goes(make_shop, client, monkeypatch, durable):
    shop = make_shop(control_queue_durable=durable, control_queue_exclusive=False)
    publish, found = shardq.Client.publish, []

    def look_and_publish(*arguments, **options):
        found.append(list(client.list_queues(f"{shop.namespace}.celery.listener.")))
        return publish(*arguments, **options)

    monkeypatch.setattr(shardq.Client, "publish", look_and_publish)
    # Otherwise the queue of the command before serves again.
    monkeypatch.setattr("shardq.celery._listeners._REUSE_SECONDS", 0)
    for count in range(1, 4):
        shop.app.control.ping(timeout=0.01)
        assert len(found[-1]) == count


def test_a_full_queue_is_an_operational_error(shop, client):
    client.update_queue(shop.queue, max_pending=1)
    with pytest.raises(OperationalError, match="max_pending"):
        for _ in range(20):
            shop.task("add").apply_async((1, 2), retry_policy={"max_retries": 0})


def test_a_router_that_is_down_is_an_operational_error():
    address = free_address()
    connection = Connection(
        f"shardq://:secret@{address}/shop", transport="shardq.celery:Transport", connect_timeout=0.2
    )
    assert connection.as_uri() == f"shardq://:**@{address}/shop"
    with pytest.raises(OperationalError):
        connection.ensure_connection(max_retries=0)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("#", ["", "a", "a.b"], []),
        ("worker.#", ["worker", "worker.a.b"], ["workers", "task.a"]),
        ("*.b", ["a.b"], ["b", "a.a.b"]),
        ("a.#.z", ["a.z", "a.b.c.z"], ["a.z.b"]),
        ("é" * 200 + ".*", ["é" * 200 + ".a"], ["è" * 200 + ".a"]),
    ],
)
def test_a_topic_binding_matches_as_in_amqp(pattern, matching, others):
    binding, names = Binding("x", "topic", pattern), Names("shop")
    assert [key for key in matching + others if binding.matches("x", key)] == matching
    start = names.pattern("x", "topic", pattern).removesuffix("*")
    assert all(names.topic("x", key).startswith(start) for key in matching)


def test_names_that_shardq_does_not_allow_stay_apart(client, queue):
    names = [Names(queue).queue(name) for name in ("a@b", "a b", "a_b", "x" * 200, "x" * 201)]
    assert len(set(names)) == len(names)
    for name in names:
        client.enqueue(name)


def test_the_transport_imports_only_the_public_api():
    imported = set()
    for path in Path(shardq.celery.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("shardq"):
                imported.add(node.module.split(".")[1])
    assert imported == {"celery", "limits", "v1"}


def test_the_suites_verdict_can_fail():
    assert compare({"a": "passed"}, {"a": "passed"}) == []
    for on_redis, on_shardq in [
        ("passed", "failed"),
        ("passed on a retry", "failed"),
        ("passed", "skipped"),
        ("failed", "failed"),
    ]:
        assert compare({"a": on_redis}, {"a": on_shardq})
