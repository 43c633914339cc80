"""Which driver a connection needs. Its classes' packages say, so only its own is imported."""

from collections.abc import Callable
from functools import lru_cache
from inspect import iscoroutinefunction
from typing import Any

from shardq._client.outbox.drivers import Asyncpg, AsyncPsycopg, Driver, Psycopg, Psycopg2
from shardq.errors import InvalidArgument


def driver_for(connection: Any, *, awaited: bool | None) -> Driver:
    """With `awaited` None, the caller can work either way."""
    # A tracer's proxy gives the class of what it wraps, though `type` does not.
    packages = _packages_of(connection.__class__)
    # A cursor, or a transaction of psycopg 3, stands for its connection.
    if packages & {"psycopg", "psycopg2"} and not hasattr(connection, "cursor"):
        connection = getattr(connection, "connection", None)
    kind = _kind_of(connection, packages)
    if kind is None:
        raise InvalidArgument(
            "within takes the connection that has the transaction: one of psycopg, psycopg2, "
            "asyncpg, Django or SQLAlchemy, or a Session; not a pool, an engine or a DSN"
        )
    driver = kind(connection)
    if awaited and not driver.awaits:
        raise InvalidArgument("this connection is not async; use shardq.Client, or `enqueue`")
    if awaited is False and not driver.blocks:
        raise InvalidArgument("this connection is async; use shardq.AsyncClient or `enqueue_async`")
    return driver


def _kind_of(connection: Any, packages: frozenset[str]) -> Callable[[Any], Driver] | None:
    if "django" in packages and hasattr(connection, "vendor"):
        from shardq._client.outbox.django.driver import DjangoDriver

        return DjangoDriver
    if "sqlalchemy" in packages and hasattr(connection, "begin_nested"):
        from shardq._client.outbox.sqlalchemy import AsyncSqlAlchemy, SqlAlchemy

        return AsyncSqlAlchemy if iscoroutinefunction(connection.scalar) else SqlAlchemy
    if "asyncpg" in packages and hasattr(connection, "transaction"):
        return Asyncpg
    if "psycopg" in packages and hasattr(connection, "cursor"):
        return AsyncPsycopg if iscoroutinefunction(connection.commit) else Psycopg
    if "psycopg2" in packages and hasattr(connection, "cursor"):
        return Psycopg2
    return None


@lru_cache(maxsize=64)
def _packages_of(kind: type) -> frozenset[str]:
    return frozenset(each.__module__.partition(".")[0] for each in kind.__mro__)
