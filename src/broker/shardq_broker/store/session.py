"""Connections to a shard's schema."""

import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from shardq_broker.store.arrays import Packed, PackedDumper
from shardq_cluster.config.file import Config
from shardq_cluster.errors import Refused

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# The DSN may choose otherwise. These notice a vanished server within about five seconds.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
}

# Every statement is written for one index, so no plan may depend on table statistics.
_SESSION_SETTINGS = """
SET search_path = {schema};
SET enable_seqscan = off; SET enable_bitmapscan = off;
SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off;
SET jit = off; SET max_parallel_workers_per_gather = 0;
SET plan_cache_mode = force_generic_plan; SET work_mem = '64MB';
SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5;
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') IN ('off', 'local')
"""


@dataclass(frozen=True)
class Database:
    """Where one shard keeps its data."""

    cluster: str
    shard: str
    dsn: str = field(repr=False)

    @staticmethod
    def of(config: Config, shard: str) -> "Database":
        try:
            options = conninfo_to_dict(config.shard(shard).dsn())
        except psycopg.ProgrammingError:
            # libpq's message quotes the string, which may hold a password.
            raise Refused(
                f"The setting postgres of shard {shard} is not a libpq string or URL, "
                "such as postgresql://user@host/database."
            ) from None
        chosen: dict[str, Any] = {
            "application_name": f"shardq {shard}",
            **_CONNECTION_DEFAULTS,
            **options,
            # A hot standby would grant the lock too.
            "target_session_attrs": "read-write",
            "client_encoding": "utf8",
        }
        return Database(config.cluster.name, shard, make_conninfo(**chosen))

    @property
    def schema(self) -> str:
        return f"shardq_{self.cluster}_{self.shard}"

    async def connect(self) -> Connection:
        connection = await Connection.connect(self.dsn, autocommit=True)
        try:
            await self.configure(connection)
        except BaseException:
            await connection.close()
            raise
        return connection

    async def configure(self, connection: Connection) -> None:
        # A pooler makes up the process number that it announces.
        if await fetch(connection, "SELECT pg_backend_pid()") != [(connection.info.backend_pid,)]:
            raise Refused(
                f"Shard {self.shard} reaches Postgres through a connection pooler. Its broker "
                "holds a lock on its own session, so set postgres to the server itself."
            )
        await connection.execute(
            sql.SQL(_SESSION_SETTINGS).format(schema=sql.Identifier(self.schema))
        )
        connection.adapters.register_dumper(Packed, PackedDumper)
        connection.prepare_threshold = 0


async def fetch(connection: Connection, statement: str, *values: Any) -> list[tuple[Any, ...]]:
    """Run one statement, whose parameters are $1, $2 and so on."""
    cursor = psycopg.AsyncRawCursor(connection)
    await cursor.execute(statement, values, binary=True)
    return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


def drop_connection(connection: Connection) -> None:
    """Fail whatever is waiting. A cancelled COMMIT would report success, so none is cancelled."""
    with (
        suppress(OSError, psycopg.Error),
        socket.socket(fileno=socket.dup(connection.fileno())) as s,
    ):
        s.shutdown(socket.SHUT_RDWR)


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def is_outage(error: Exception) -> bool:
    """Whether Postgres failed us, and not we by what we sent."""
    too_large = isinstance(error, psycopg.errors.ProgramLimitExceeded)
    ours = psycopg.DataError | psycopg.IntegrityError
    return isinstance(error, psycopg.Error) and not (too_large or isinstance(error, ours))
