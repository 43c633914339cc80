"""The application's side: the options, the SQL functions, and what they refuse."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

import shardq
from shardq import limits
from shardq._client.outbox.calls import calls_of
from shardq._client.outbox.checks import check_and_fix_delays
from shardq._relay.testing import forward
from shardq.v1.task_service_pb2 import EnqueueRequest

AWKWARD = 'it\'s 100% "é" \\ :name $1 %s ☃'


def test_every_option_arrives_as_a_direct_call_would(client, connection, queue):
    due = datetime(2991, 5, 6, 7, 8, 9, 123457, UTC)
    options = {
        "group": AWKWARD,
        "tenant": AWKWARD,
        "due_time": due,
        "expire_time": due + timedelta(days=1),
        "priority": -3,
        "max_attempts": 0,
        "headers": {AWKWARD: AWKWARD, "": ""},
        "on_conflict": "replace",
    }
    payload = bytes(range(256)) * 4096
    connection.execute("SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'")
    for key in ("direct", "python", "sql"):
        client.enqueue(queue, key=key, group=AWKWARD, delay=60)
    client.enqueue(queue, payload, key="direct", **options)
    client.within(connection).enqueue(queue, payload, key="python", **options)
    arguments = {**options, "headers": psycopg.types.json.Jsonb(options["headers"])}
    named = ", ".join(f'"{name}" => %({name})s' for name in options)
    connection.execute(
        f"SELECT shardq.enqueue(%(queue)s, %(payload)s, 'sql', {named})",
        {"queue": queue, "payload": payload, **arguments},
    )
    forward(connection, client.caller)
    names = ["raw_payload", *(name for name in options if name != "on_conflict")]
    direct, python, sql = (
        [getattr(client.get(queue, key, group=AWKWARD), name) for name in names]
        for key in ("direct", "python", "sql")
    )
    assert direct[0] == payload and python == direct and sql == direct


@pytest.mark.parametrize(
    ("argument", "payload"),
    [
        ("""'{"order":81}'""", b'{"order":81}'),
        ("jsonb_build_object('order', 81)", b'{"order": 81}'),
        ("json_build_array('é')", '["é"]'.encode()),
        (r"'\x00ff'::bytea", b"\x00\xff"),
        ("81", b"81"),
        ("(SELECT row FROM (SELECT 81 AS id) AS row)", b'{"id":81}'),
        ("NULL", b""),
    ],
)
def test_sql_takes_any_payload(client, connection, queue, argument, payload):
    [key] = connection.execute(f"SELECT shardq.enqueue('{queue}', {argument})").fetchone()
    forward(connection, client.caller)
    assert client.get(queue, key).raw_payload == payload


def test_the_other_sql_functions(client, connection, queue):
    client.update_queue(queue, topics=[f"{queue}.*"])
    connection.execute(f"""
        SELECT shardq.publish('{queue}.paid', '1', key => 'a', delay => '1 hour');
        SELECT shardq.reschedule('{queue}', 'a', delay => '2 days');
        SELECT shardq.signal('{queue}', 'a', '"yes"', name => 'approval');
        SELECT shardq.enqueue('{queue}', key => 'b', "group" => 'g');
        SELECT shardq.cancel('{queue}', 'b', 'g');
        SELECT shardq.publish('{queue}-nobody', allow_unrouted => true);
    """)
    forward(connection, client.caller)
    assert client.get(queue, "a").due_time > datetime.now(UTC) + timedelta(hours=47)
    assert [(it.name, it.result) for it in client.list_steps(queue, "a")] == [("approval", "yes")]
    assert client.get(queue, "b", group="g").state == "cancelled"


def test_a_delay_counts_from_the_call(client, connection, queue):
    with connection.transaction():
        before = datetime.now(UTC)
        written = client.within(connection).enqueue(queue, delay=timedelta(days=3))
        after = datetime.now(UTC)
    forward(connection, client.caller)
    assert before <= client.get(queue, written.key).due_time - timedelta(days=3) <= after


# Each is the largest value that is valid, and the smallest that is not.
EDGES = {
    "queue": ("q" * limits.MAX_QUEUE_NAME_LENGTH, "q" * (limits.MAX_QUEUE_NAME_LENGTH + 1)),
    "key": ("é" * (limits.MAX_KEY_BYTES // 2), "é" * (limits.MAX_KEY_BYTES // 2) + "x"),
    "group": ("g" * limits.MAX_KEY_BYTES, "g" * (limits.MAX_KEY_BYTES + 1)),
    "tenant": ("t" * limits.MAX_TENANT_BYTES, "t" * (limits.MAX_TENANT_BYTES + 1)),
    "priority": (-limits.MAX_PRIORITY, -limits.MAX_PRIORITY - 1),
    "max_attempts": (0, -1),
    "headers": ({"": "v" * (limits.MAX_HEADER_BYTES - 1)}, {"": "v" * limits.MAX_HEADER_BYTES}),
    "delay": (timedelta(days=365 * 7000), timedelta(days=365 * 8000)),
}


def test_the_checks_for_other_databases_have_the_same_limits():
    def check(**options):
        task = shardq.NewTask(**{"queue": "q", "key": "k", **options}).message
        check_and_fix_delays(calls_of(EnqueueRequest(tasks=[task])))

    for name, (most, over) in EDGES.items():
        check(**{name: most})
        with pytest.raises(shardq.InvalidArgument, match=name):
            check(**{name: over})


def test_the_limits_are_the_clusters_and_leave_the_transaction_usable(
    client, connection, store, queue
):
    wrong = [(name, over) for name, (_, over) in EDGES.items()]
    wrong += [("queue", "é"), ("queue", "q\n"), ("queue", ""), ("key", "a\0")]
    with connection.transaction():
        within = client.within(connection)
        for name, value in wrong:
            for calls in (within, client):
                with pytest.raises(shardq.InvalidArgument, match=name):
                    calls.enqueue(**{"queue": queue, name: value})
        with pytest.raises(shardq.InvalidArgument, match=r"tasks\[1\]: priority is 10"):
            within.enqueue_many([shardq.NewTask(queue), shardq.NewTask(queue, priority=10)])
        with pytest.raises(shardq.InvalidArgument, match="key is required"):
            within.cancel(queue, "")
        for name, (most, _) in EDGES.items():
            within.enqueue(**{"queue": queue, name: most})
    assert store.counts().backlog == len(EDGES)
    forward(connection, client.caller)
    client.delete_queue(EDGES["queue"][0])


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("enqueue(NULL)", "queue is NULL"),
        ("enqueue('q', repeat('x', 16777217))", "payload is 16777217 bytes.*max_payload"),
        ("signal('q', 'k', repeat('x', 1048577))", "data is 1048577 bytes"),
        ("enqueue('q', delay => '1 s', due_time => now())", "not both"),
        ("enqueue('q', due_time => 'infinity')", "due_time must be"),
        ("enqueue('q', on_conflict => 'merge')", "on_conflict is 'merge'"),
        ("enqueue('q', headers => '[]')", "must be a JSON object"),
        ("""enqueue('q', headers => '{"n": 1}')""", "must be strings"),
        ("publish('a b')", "topic is 'a b'"),
        ("signal('q', 'k', name => repeat('n', 257))", "name is 257 bytes"),
        ("reschedule('q', NULL)", "key is required"),
    ],
)
def test_sql_raises_for_what_is_invalid(connection, call, problem):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=problem):
        connection.execute(f"SELECT shardq.{call}")


def test_a_writer_needs_only_the_documented_rights(client, connection, store, queue):
    with connection.transaction(force_rollback=True):
        connection.execute(f"""
            CREATE ROLE {queue}; GRANT USAGE ON SCHEMA shardq TO {queue};
            GRANT INSERT ON shardq.outbox TO {queue}; SET LOCAL ROLE {queue};
            SELECT shardq.enqueue('q');
        """)
        client.within(connection).enqueue("q")
        connection.execute("RESET ROLE")
        assert connection.execute("SELECT count(*) FROM shardq.outbox").fetchone() == (2,)
