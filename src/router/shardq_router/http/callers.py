"""Who sent an HTTP request, and whether they are still there."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request

from shardq_cluster.security.keyring import bearer_token
from shardq_cluster.security.principal import Principal
from shardq_router.calls.api import Api, Rpc


def principal_of(api: Api, request: Request, rpc: Rpc | None = None) -> Principal:
    return api.authenticate(bearer_token(request.headers.get("authorization", "")), rpc)


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Stops the block if the caller hangs up. Reads and drops what is left of the body."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            watching = asyncio.create_task(watch(), name="watch an HTTP caller")
            try:
                yield
            finally:
                if not watching.cancel():
                    watching.exception()
    except TimeoutError:
        if not scope.expired():
            raise
        raise ClientDisconnect from None
