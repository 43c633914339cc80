"""What every operation stands on: a client's settings, and its caller."""

import ssl
from functools import partial
from typing import Any, ClassVar
from weakref import WeakSet

from google.protobuf.message import Message

from shardq._client.caller import Caller
from shardq._client.faces import operation
from shardq._model import propagation
from shardq._model.times import Span, positive_seconds
from shardq._transport.endpoint import File, find_endpoint
from shardq._transport.runtimes import Runtime

_clients: "WeakSet[Base]" = WeakSet()


def forget_settings() -> None:
    """Every client reads the environment again at its next call."""
    for client in _clients.copy():
        client.caller.forget_connections()


class Base:
    _runtime_type: ClassVar[type[Runtime]]

    def __init__(
        self,
        target: str | None = None,
        *,
        token: str | None = None,
        timeout: Span = 30,
        tls: bool | ssl.SSLContext | None = None,
        tls_ca: File = None,
        tls_cert: File = None,
        tls_key: File = None,
        propagate: propagation.Variables | None = None,
    ) -> None:
        """Nothing is read or opened until the first call.

        `target` is routers' addresses, separated by commas. `timeout` bounds each call, retries
        included. A target, a token or a setting of TLS that is left out comes from the variable of
        its name, as in SHARDQ_TARGET. An `SSLContext` as `tls` is given the files, and no other CA.

        `propagate` maps the names of headers to ContextVars. An enqueue stores each one's value in
        its header, and a worker with this client sets it again around the task's handler.
        """
        settings = partial(find_endpoint, target, token, tls, tls_ca, tls_cert, tls_key)
        seconds = positive_seconds(timeout, "timeout")
        propagated = propagation.checked({} if propagate is None else propagate)
        # For the rest of the SDK. Programs have `rpc`.
        self.caller = Caller(settings, seconds, self._runtime_type(), propagated)
        _clients.add(self)

    @operation
    async def rpc(self, request: Message, *, timeout: Span | None = None) -> Any:
        """Send any `shardq.v1` request, such as GetQueueRequest, and return its response.

        It has the failover, retries, credentials and exceptions of every other method. A
        `timeout` of `math.inf` waits for ever.
        """
        seconds = None if timeout is None else positive_seconds(timeout, "timeout")
        return await self.caller.call(request, seconds)

    @operation
    async def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        await self.caller.close()
