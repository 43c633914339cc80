"""Statements whose parameters are in Postgres's binary form already. These go straight to libpq,
since psycopg's adapters would take longer than the statement itself."""

from collections.abc import Sequence
from itertools import count
from weakref import WeakKeyDictionary

from psycopg import generators
from psycopg.errors import InvalidSqlStatementName, error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from shardq_broker.store.session import Connection

Values = Sequence[bytes | None]

_names: WeakKeyDictionary[Connection, dict[str, bytes]] = WeakKeyDictionary()
_numbers = count()


async def first_value(connection: Connection, statement: str, values: Values) -> bytes:
    """The statement must cast its parameters, and return a row."""
    async with connection.lock:
        try:
            return await _run(connection, statement, values)
        except InvalidSqlStatementName:
            # After a rollback or DDL, psycopg deallocates all statements. Nothing has run.
            del _names[connection]
            return await _run(connection, statement, values)


async def _run(connection: Connection, statement: str, values: Values) -> bytes:
    pgconn, names = connection.pgconn, _names.setdefault(connection, {})
    if not (name := names.get(statement)):
        name = b"shardq_%d" % next(_numbers)
        pgconn.send_prepare(name, statement.encode())
        await _result(connection)
        names[statement] = name
    pgconn.send_query_prepared(name, values, [Format.BINARY] * len(values), Format.BINARY)
    return (await _result(connection)).get_value(0, 0) or b""


async def _result(connection: Connection) -> PGresult:
    results: list[PGresult] = await connection.wait(generators.execute(connection.pgconn))
    # A commit that fails does so after the statement's own result.
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return results[0]
