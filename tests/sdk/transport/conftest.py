import asyncio
import threading

import pytest

import shardq
from tests.sdk.transport.servers import FakeRouter


@pytest.fixture
def make_router():
    made = []

    def make(**options):
        made.append(FakeRouter(**options))
        return made[-1]

    yield make
    for router in made:
        router.stop()


@pytest.fixture
def router(make_router):
    return make_router()


class OnLoop:
    """An AsyncClient that any thread can call, so that one test serves both clients."""

    def __init__(self, loop, client):
        self._loop, self._client = loop, client

    def __getattr__(self, name):
        def call(*arguments, **options):
            work = getattr(self._client, name)(*arguments, **options)
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()

        return call


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    """Makes clients, of each kind in turn."""
    loop, clients = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def connect(*arguments, **options):
        if request.param == "async":
            clients.append(OnLoop(loop, shardq.AsyncClient(*arguments, **options)))
        else:
            clients.append(shardq.Client(*arguments, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()
