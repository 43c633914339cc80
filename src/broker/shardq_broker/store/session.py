"""Connections to a shard's schema."""

import logging
import socket
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from shardq.protocol.addresses import CUT_PASSWORD, has_cut_password
from shardq_broker.store.arrays import Packed, PackedDumper
from shardq_cluster.config.file import Config
from shardq_cluster.errors import Refused

log = logging.getLogger(__name__)

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

_OLDEST_POSTGRES = 14
# Classes of errors that pass: a lost connection, a rollback, no room, a shutdown, a failed disk.
_PASSING = ("08", "25", "40", "53", "57", "58")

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
SET idle_in_transaction_session_timeout = 0;
-- Postgres 17 added this one.
SELECT set_config('transaction_timeout', '0', false)
WHERE current_setting('transaction_timeout', true) IS NOT NULL;
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5;
-- The default method holds up a turn four times as long for a large payload. A build may lack lz4.
SELECT set_config(name, 'lz4', false) FROM pg_settings
WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals);
-- A warning is the only sign of a commit that no replica has confirmed.
SET client_min_messages = warning;
-- Set even if it is right, because a reload changes whatever a session has not set.
SELECT set_config('synchronous_commit', CASE WHEN mode IN ('off', 'local') THEN 'on' ELSE mode END,
    false)
FROM current_setting('synchronous_commit') AS mode
"""


class DurableConnection(Connection):
    """A connection on which a commit that returns is durable.

    If its wait for a synchronous replica is cancelled, Postgres warns and reports success. Here
    that call fails, and the connection ends with it.
    """

    # By the monotonic clock. None unless we are waiting for Postgres.
    waiting_since: float | None = None
    _unconfirmed = False

    def note_warning(self, notice: psycopg.errors.Diagnostic) -> None:
        # The text depends on the server's language, and the code is that of any warning.
        if notice.source_function == "SyncRepWaitForLSN":
            self._unconfirmed = True
            drop_connection(self)

    async def wait(self, *arguments: Any, **options: Any) -> Any:
        """Every exchange with the server passes through here."""
        self.waiting_since = time.monotonic()
        try:
            result = await super().wait(*arguments, **options)
        except psycopg.Error:
            if not self._unconfirmed:
                raise
        finally:
            self.waiting_since = None
        if self._unconfirmed:
            await self.close()
            raise psycopg.OperationalError(
                "a commit's wait for its synchronous replica was cancelled"
            )
        return result


@dataclass(frozen=True)
class Database:
    """Where one shard keeps its data."""

    cluster: str
    shard: str
    dsn: str = field(repr=False)
    allow_proxy: bool = False

    @staticmethod
    def of(config: Config, shard: str) -> "Database":
        if has_cut_password(written := config.shard(shard).dsn()):
            raise Refused(f"The setting postgres of shard {shard} {CUT_PASSWORD}.")
        try:
            options = conninfo_to_dict(written)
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
        dsn = make_conninfo(**chosen)
        return Database(config.cluster.name, shard, dsn, config.shard(shard).allow_proxy)

    @property
    def schema(self) -> str:
        return f"shardq_{self.cluster}_{self.shard}"

    async def connect(self) -> DurableConnection:
        try:
            connection = await DurableConnection.connect(self.dsn, autocommit=True)
        except psycopg.OperationalError as error:
            raise psycopg.OperationalError(_every_attempt(error)) from None
        connection.add_notice_handler(connection.note_warning)
        try:
            await self.configure(connection)
        except BaseException:
            await connection.close()
            raise
        return connection

    async def configure(self, connection: Connection) -> None:
        if (version := connection.info.server_version // 10_000) < _OLDEST_POSTGRES:
            raise Refused(
                f"Shard {self.shard} has Postgres {version}, and needs {_OLDEST_POSTGRES} or later."
            )
        await self._refuse_pooler(connection)
        await connection.execute(
            sql.SQL(_SESSION_SETTINGS).format(schema=sql.Identifier(self.schema))
        )
        connection.adapters.register_dumper(Packed, PackedDumper)
        connection.prepare_threshold = 0

    async def _refuse_pooler(self, connection: Connection) -> None:
        # A pooler makes up the process number that it announces, but so do some plain proxies.
        if (process := await backend_process(connection)) == connection.info.backend_pid:
            return
        advice = (
            " If a proxy gives each connection a session of its own, set allow_proxy = true, or "
            "for `shardq serve` SHARDQ_ALLOW_PROXY=true."
        )
        if self.allow_proxy:
            async with await Connection.connect(self.dsn, autocommit=True) as other:
                if await backend_process(other) != process == await backend_process(connection):
                    return
            advice = ""
        raise Refused(
            f"Shard {self.shard} reaches Postgres through a connection pooler. Its broker "
            f"holds a lock on its own session, so set postgres to the server itself.{advice}"
        )


def _every_attempt(error: psycopg.OperationalError) -> str:
    """On one line. psycopg lists the attempts, if there were several, below the last one."""
    attempts = [line[2:] for line in str(error).splitlines() if line.startswith("- host")]
    return "; ".join(attempts) or first_line(error)


async def backend_process(connection: Connection) -> int:
    [(process,)] = await fetch(connection, "SELECT pg_backend_pid()")
    return int(process)


async def fetch(connection: Connection, statement: str, *values: Any) -> list[tuple[Any, ...]]:
    """Run one statement, whose parameters are $1, $2 and so on."""
    cursor = psycopg.AsyncRawCursor(connection)
    await cursor.execute(statement, values, binary=True)
    return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


async def fetch_optional(
    connection: Connection, statement: str, *values: Any
) -> list[tuple[Any, ...]] | None:
    """For what a broker can serve without. None if it fails, as it may on a managed Postgres."""
    in_transaction = connection.info.transaction_status == TransactionStatus.INTRANS
    try:
        async with connection.transaction() if in_transaction else nullcontext():
            return await fetch(connection, statement, *values)
    except psycopg.Error as error:
        # Any other failure has ended the session.
        if error.diag.severity_nonlocalized != "ERROR":
            raise
        _log_once(first_line(error))
        return None


@lru_cache(maxsize=100)
def _log_once(refusal: str) -> None:
    log.info("Going on without a check or a statistic, which Postgres refuses: %s", refusal)


def drop_connection(connection: Connection) -> None:
    """Fail whatever is waiting, without cancelling it: a commit goes on waiting for its replica."""
    with (
        suppress(OSError, psycopg.Error),
        socket.socket(fileno=socket.dup(connection.fileno())) as s,
    ):
        s.shutdown(socket.SHUT_RDWR)


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def is_refusal(error: psycopg.Error) -> bool:
    """Whether Postgres would give the same answer again."""
    return bool(error.sqlstate and not error.sqlstate.startswith(_PASSING))


def is_outage(error: Exception) -> bool:
    """Whether Postgres failed us, and not we by what we sent."""
    too_large = isinstance(error, psycopg.errors.ProgramLimitExceeded)
    ours = psycopg.DataError | psycopg.IntegrityError
    return isinstance(error, psycopg.Error) and not (too_large or isinstance(error, ours))
