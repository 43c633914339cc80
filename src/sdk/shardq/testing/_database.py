"""A database for the application under test, in the Postgres of the kit's cluster."""

from urllib.parse import urlencode

from shardq._relay.database import prepare
from shardq._relay.store import connect_to

_NAME = "application"
# Idle connections stay, so that a pool that was made at an import serves every test.
_EMPTY = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND state <> 'idle';
    DO $$
    DECLARE name text;
    BEGIN
        FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'
        LOOP
            EXECUTE format('DROP SCHEMA %I CASCADE', name);
        END LOOP;
    END $$;
    CREATE SCHEMA public
"""


def empty_database(server_dsn: str) -> str:
    """Returns its URL, which is the same each time. It has an outbox, and nothing else."""
    with connect_to(server_dsn) as server:
        if not server.execute("SELECT 1 FROM pg_database WHERE datname = %s", [_NAME]).fetchone():
            server.execute(f"CREATE DATABASE {_NAME}")
        place = urlencode({"host": server.info.host, "port": server.info.port})
        url = f"postgresql://{server.info.user}@/{_NAME}?{place}"
    with connect_to(url) as connection:
        connection.execute(_EMPTY)
    prepare(url, create=True)
    return url
