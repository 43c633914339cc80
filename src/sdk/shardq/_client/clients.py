"""The two clients. Their methods are the same, and are defined beside them."""

import copy
from typing import Any, Self
from weakref import WeakKeyDictionary

from shardq._client.bulk import Bulk
from shardq._client.chains import Chains
from shardq._client.consuming import Consuming
from shardq._client.declaring import Declaring
from shardq._client.explaining import Explaining
from shardq._client.faces import AsyncFace, BlockingFace
from shardq._client.outbox.within import AsyncWithin, Within
from shardq._client.output import Output
from shardq._client.producing import Producing
from shardq._client.queues import Queues
from shardq._client.schedules import Schedules
from shardq._client.settings.methods import Settings
from shardq._client.tasks import Tasks
from shardq._client.tenants import Tenants
from shardq._transport.runtimes import Asyncio, Blocking


class Methods(
    Producing,
    Consuming,
    Tasks,
    Explaining,
    Output,
    Queues,
    Tenants,
    Bulk,
    Schedules,
    Chains,
    Declaring,
    Settings,
):
    pass


class Client(Methods, BlockingFace):
    """A shardq client. One is enough for a program: threads may share it, and so may forks."""

    _runtime_type = Blocking

    def within(self, connection: Any) -> Within:
        """Calls that take effect if and only if the connection's transaction commits.

        They are written to the outbox in the application's Postgres, and call no router. It takes
        a connection of psycopg 3 or 2, Django or SQLAlchemy, or a Session.
        """
        return Within(self.caller, connection)

    def async_twin(self) -> "AsyncClient":
        """An AsyncClient with the same settings. A client has only one."""
        if self not in _async_twins:
            twin = AsyncClient()
            twin.caller = self.caller.twin(Asyncio())
            _async_twins[self] = twin
        return _async_twins[self]

    def _blocking(self) -> "Client":
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Methods, AsyncFace):
    """A shardq client for asyncio, with the methods of `Client`."""

    _runtime_type = Asyncio

    def within(self, connection: Any) -> AsyncWithin:
        """As `Client.within`, for async psycopg, asyncpg, async SQLAlchemy or Django."""
        return AsyncWithin(self.caller, connection)

    def _blocking(self) -> Client:
        return blocking_twin(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


_async_twins: WeakKeyDictionary[Client, AsyncClient] = WeakKeyDictionary()


def twin_of(client: Client) -> Client:
    """The same settings, with connections of its own."""
    twin = copy.copy(client)
    twin.caller = client.caller.twin(Blocking())
    return twin


def blocking_twin(client: Client | AsyncClient) -> Client:
    """The client itself, or a Client with its settings whose `async_twin` it is."""
    if isinstance(client, Client):
        return client
    twin = Client()
    twin.caller = client.caller.twin(Blocking())
    _async_twins[twin] = client
    return twin
