"""Calls on SQLAlchemy's connections, and on the one that a session writes with."""

from functools import cache
from typing import Any

from sqlalchemy import column, table, text, update
from sqlalchemy.orm import Session

from shardq._client.outbox.drivers import Driver
from shardq.errors import InvalidArgument

# A session that routes statements is asked where it would send this one.
_A_WRITE = update(table("outbox", column("id"), schema="shardq"))


class SqlAlchemy(Driver):
    def ask(self, statement: str, argument: str) -> Any:
        return _ask(_unscoped(self._connection), statement, argument)

    def pending_commit(self) -> Any:
        given = _unscoped(self._connection)
        return None if given.in_transaction() else given.commit


class AsyncSqlAlchemy(SqlAlchemy):
    blocks, awaits = False, True

    async def ask_async(self, statement: str, argument: str) -> Any:
        return await _unscoped(self._connection).run_sync(_ask, statement, argument)


def _unscoped(given: Any) -> Any:
    return given.registry() if hasattr(given, "session_factory") else given


def _ask(given: Any, statement: str, argument: str) -> Any:
    if isinstance(given, Session):
        given = given.connection(bind_arguments={"bind": _bind_for_writes(given)})
    return given.scalar(_compiled(statement), {"argument": argument})


@cache
def _compiled(statement: str) -> Any:
    return text(statement.format(":argument"))


def _bind_for_writes(session: Session) -> Any:
    if not session.bind and len(binds := set(getattr(session, "binds", {}).values())) == 1:
        return binds.pop()
    # SQLAlchemy's own recipe for routing knows a write by this flag, or by the statement's class.
    was_flushing, session._flushing = session._flushing, True  # noqa: SLF001
    try:
        return session.get_bind(mapper=None, clause=_A_WRITE)
    except Exception as error:
        raise InvalidArgument(
            "this session has several databases, or none; give within the connection of the one "
            "with the outbox, as in session.connection(bind_arguments={'mapper': Order})"
        ) from error
    finally:
        session._flushing = was_flushing  # noqa: SLF001
