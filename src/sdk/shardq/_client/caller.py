"""A client's way to the routers: its settings, and a connection that is made when first needed."""

import math
from collections.abc import AsyncIterator, Callable
from typing import Any

from google.protobuf.message import Message

from shardq._client.request_ids import stamped
from shardq._model.propagation import Variables
from shardq._model.times import Span, positive_seconds
from shardq._transport.connection import Connection
from shardq._transport.endpoint import Endpoint
from shardq._transport.gathering import Gatherer
from shardq._transport.runtimes import Owner, Runtime
from shardq.errors import Unavailable

_PAGE_SIZE = 1000

# A forked child must not close its parent's wires, not even by collecting them.
_inherited: list[object] = []


class Caller:
    def __init__(
        self,
        find_endpoint: Callable[[], Endpoint],
        timeout: float,
        runtime: Runtime,
        propagated: Variables,
    ) -> None:
        self.find_endpoint = find_endpoint
        self.timeout = timeout
        self.runtime = runtime
        self.propagated = propagated
        # Each has its owner's connection. No lock guards this: one that is held during a fork
        # would stay held in the child.
        self._gatherers: dict[Owner, Gatherer] = {}

    def twin(self, runtime: Runtime) -> "Caller":
        """The same settings, with connections of its own."""
        return Caller(self.find_endpoint, self.timeout, runtime, self.propagated)

    def gatherer(self) -> Gatherer:
        """It reads the settings if no call has yet."""
        owner = self.runtime.owner()
        if gatherer := self._gatherers.get(owner):
            return gatherer
        self._forget_former_owners(owner)
        connection = Connection(self.find_endpoint(), self.runtime)
        return self._gatherers.setdefault(owner, Gatherer(connection))

    def connection(self) -> Connection:
        return self.gatherer().connection

    async def call(self, request: Message, seconds: float | None = None) -> Any:
        return await self.gatherer().connection.call(stamped(request), seconds or self.timeout)

    async def wait(self, request: Message, timeout: Span | None) -> Any:
        seconds = math.inf if timeout is None else positive_seconds(timeout, "timeout")
        return await self.call(request, seconds)

    async def pages(self, request: Any) -> AsyncIterator[Any]:
        """A listing that lacks a shard yields the rest, then says so."""
        missing: set[str] = set()
        request.page_size = _PAGE_SIZE
        while True:
            page = await self.call(request)
            missing.update(getattr(page, "unreachable_shards", ()))
            yield page
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        if missing:
            raise Unavailable(f"the listing lacks these shards: {', '.join(sorted(missing))}")

    async def close(self) -> None:
        if gatherer := self._gatherers.pop(self.runtime.owner(), None):
            await gatherer.connection.close()

    def forget_connections(self) -> None:
        self._gatherers.clear()

    def _forget_former_owners(self, present: Owner) -> None:
        for owner in self._gatherers.copy().keys() - {present}:
            process, scheduler = owner
            if process != present[0]:
                _inherited.append(self._gatherers.pop(owner, None))
            elif isinstance(scheduler, type) or scheduler.is_closed():
                self._gatherers.pop(owner, None)
