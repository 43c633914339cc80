"""A relay beside the application's Postgres, as that is configured and rented."""

from contextlib import closing
from functools import partial

import psycopg
import psycopg2
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from shardq._client.outbox import schema
from shardq._relay import relay
from shardq._relay.store import Store, connect_to
from tests.sdk.relay.conftest import drained, enqueue_numbers, keys_in, new_database
from tests.support.postgres import ReplicatedPostgres, query
from tests.support.waiting import eventually

# All but the lock that `shardq outbox init` takes, and the one that writers find a type with.
ADMINISTRATIVE_FUNCTIONS = r"""
    SELECT oid::regprocedure::text FROM pg_proc
    WHERE proname ~ '^(pg_|txid_|current_setting|set_config|version)'
        AND proname NOT IN ('pg_advisory_xact_lock', 'pg_typeof')
"""


def with_psycopg2(dsn):
    connection = psycopg2.connect(dsn)
    connection.autocommit = True
    return closing(connection)


@pytest.mark.parametrize("connect", [connect_to, with_psycopg2])
def test_a_relay_aborts_no_serializable_transaction(connect, client, app_postgres, queue):
    dsn = new_database(app_postgres)
    name = conninfo_to_dict(dsn)["dbname"]
    query(app_postgres, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    running, crashes = relay.Relay(partial(connect, dsn), client), []
    with connect_to(dsn) as other, closing(running):
        other.execute(schema.script())
        other.execute("CREATE TABLE prices AS SELECT 1 AS price")
        running.start(crashes.append)
        for number in range(1, 4):
            with psycopg.connect(dsn) as application:
                application.execute("SELECT price FROM prices")
                other.execute("UPDATE prices SET price = price + 1")
                # So the relay has certainly read the outbox since that update.
                client.within(other).enqueue(f"{queue}.other")
                eventually(lambda it=number: running.totals["forwarded"] == 2 * it - 1)
                client.within(application).enqueue(queue, key=str(number))
        eventually(lambda: keys_in(client, queue) == {"1", "2", "3"})
    assert not crashes


@pytest.mark.slow
def test_a_relay_follows_a_switchover(start_relay, client, queue, tmp_path):
    with ReplicatedPostgres(tmp_path) as servers:
        # The DSN names the standby first.
        dsn = servers.dsn
        writable = f"{dsn} target_session_attrs=read-write"
        with connect_to(writable) as connection:
            connection.execute(schema.script())
            running = start_relay(client, through=dsn)
            enqueue_numbers(connection, queue, range(2))
            drained(Store(connection), 20)
        servers.fail_over()
        with connect_to(writable) as connection:
            enqueue_numbers(connection, queue, range(2, 4))
            assert drained(Store(connection)).forwarded == 4
        running.close()


def test_a_plain_role_can_create_and_relay_an_outbox_where_statistics_fail(
    start_relay, client, app_postgres, queue, monkeypatch, caplog
):
    dsn = new_database(app_postgres)
    owner, relayer = f"{queue}_owner", f"{queue}_relay"
    with connect_to(dsn) as admin:
        admin.execute(f"""
            CREATE ROLE {owner}; CREATE ROLE {relayer};
            GRANT CREATE ON DATABASE {admin.info.dbname} TO {owner};
            REVOKE ALL ON ALL TABLES IN SCHEMA pg_catalog FROM PUBLIC;
        """)
        for (function,) in admin.execute(ADMINISTRATIVE_FUNCTIONS).fetchall():
            admin.execute(f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC")
    with connect_to(make_conninfo(dsn, options=f"-c role={owner}")) as connection:
        connection.execute(schema.script())
        connection.execute(f"""
            GRANT USAGE ON SCHEMA shardq TO {relayer};
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA shardq TO {relayer};
        """)
        monkeypatch.setattr(relay, "_ROWS_BETWEEN_VACUUMS", 1)
        monkeypatch.setattr(
            Store, "vacuum", lambda store: store.query("SELECT pg_is_in_recovery()")
        )
        client.update_queue(queue, max_pending=1)
        enqueue_numbers(connection, queue, range(3))
        client.within(connection).publish(queue)
        start_relay(client, through=make_conninfo(dsn, options=f"-c role={relayer}"))
        eventually(lambda: Store(connection).counts().held and "not vacuumed" in caplog.text)
        client.update_queue(queue, max_pending=None)
        counts = drained(Store(connection))
        assert (counts.forwarded, counts.refused) == (3, 1)
