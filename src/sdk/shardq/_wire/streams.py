"""A stream of requests and responses that stays open, for blocking clients."""

from queue import SimpleQueue
from typing import Any

import grpc
from google.protobuf.message import Message

from shardq._wire.connection import Connection
from shardq._wire.methods import Method, error_from


class Stream:
    """One thread receives; any thread may send or cancel."""

    def __init__(self, connection: Connection, method: Method) -> None:
        self._connection = connection
        self._router = connection.router
        self._requests: SimpleQueue[Message | None] = SimpleQueue()
        self._call = self._router.start(method, iter(self._requests.get, None))

    def send(self, request: Message) -> None:
        """Never blocks or raises: `receive` reports a failure."""
        self._requests.put(request)

    def receive(self) -> Any:
        """None at the end. After a `shardq.Error`, the next stream goes to another router."""
        try:
            return next(self._call, None)
        except grpc.RpcError as failure:
            self._connection.pass_over(self._router)
            raise error_from(failure, self._router.address) from None

    def cancel(self) -> None:
        """Makes a waiting `receive` raise."""
        self._call.cancel()
        self._requests.put(None)
