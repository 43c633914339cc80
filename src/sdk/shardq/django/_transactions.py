"""Calls inside `atomic()`: through the outbox on its database, and elsewhere after the commit."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections

from shardq._api.base import Base
from shardq._outbox import testing
from shardq._outbox.drivers import Driver, PresentTransaction, Psycopg2
from shardq._outbox.rows import Request
from shardq._outbox.store import CONNECTION_DEFAULTS, Store
from shardq._wire.transports import Blocking, finish
from shardq.django._settings import outbox_alias
from shardq.errors import NotFound


def has_outbox(connection: Any) -> bool:
    """Only one database is relayed, so no other may be written to."""
    return bool(connection.vendor == "postgresql" and connection.alias == outbox_alias())


class DjangoTransaction(PresentTransaction):
    def find(self) -> Any:
        found = [
            each
            for each in connections.all(initialized_only=True)
            if each.in_atomic_block or (has_outbox(each) and _commits_by_hand(each))
        ]
        return max(found, key=has_outbox, default=None)

    async def find_async(self) -> Any:
        return await sync_to_async(self.find)()


def _commits_by_hand(connection: Any) -> bool:
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return not connection.autocommit


class DjangoDriver(Driver):
    awaits = True

    def write(self, request: Request) -> None:
        connection = self._connection
        if testing.forwarders is not None and connection.alias not in testing.forwarders:
            testing.forwarders[connection.alias] = _forwarder_for_tests(connection)
        if has_outbox(connection):
            # Django's cursors are those of the DB-API, whichever psycopg is beneath.
            Psycopg2(connection, self._client).write(request)
        else:
            connection.on_commit(_Send(self._client, request))

    async def write_async(self, request: Request) -> None:
        await sync_to_async(self.write)(request)


class _Send:
    def __init__(self, client: Base, request: Request) -> None:
        self._client = client
        self._request = request
        self._is_sent = False

    def __call__(self) -> None:
        if self._is_sent:
            return
        self._is_sent = True
        with suppress(NotFound):
            if isinstance(self._client._transport, Blocking):
                finish(self._client._call(self._request))
                return
            # Django commits on a thread that has no event loop.
            blocking = self._client._twin()
            blocking._transport = Blocking()
            try:
                finish(blocking._call(self._request))
            finally:
                finish(blocking._session().connection.close())


def _forwarder_for_tests(connection: Any) -> Any:
    """A test's transaction never commits, so the kit takes what has not been rolled back."""
    if not has_outbox(connection):
        return partial(_send_without_commit, connection.alias)
    # Flushing a test database leaves the outbox as it is, with earlier tests' calls.
    [(last,)] = Store(connection).query("SELECT coalesce(max(id), 0) FROM shardq.outbox")
    return partial(testing.forward, connections[connection.alias], after=last)


def _send_without_commit(alias: str, _: Base) -> None:
    for _savepoints, callback, _robust in connections[alias].run_on_commit:
        if isinstance(callback, _Send):
            callback()


@contextmanager
def connect_to_outbox() -> Iterator[Any]:
    """For a relay. It is the driver's own connection, so DEBUG does not log every poll."""
    with closing(connections.create_connection(outbox_alias())) as connection:
        options = {**CONNECTION_DEFAULTS, **connection.settings_dict["OPTIONS"]}
        # It stays open, so it would take one of a pool's places for good.
        options.pop("pool", None)
        connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}
        connection.set_autocommit(True)
        yield connection.connection
