"""When a stream that unary calls share comes to its end.

That is always between two calls, and with OK. This tells the client that a request which it has
sent meanwhile was not begun. Left open, the stream would be cut by a proxy or by our own stop,
perhaps in the middle of a call.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from shardq.protocol.grpc_calls import MESSAGE_PREFIX

# Proxies take a stream for one request. nginx allows that 1 MiB, and Traefik a minute, which
# must also cover the last call.
_MOST_BYTES = 512 << 10
_MOST_SECONDS = 2


class SharedStream:
    """For the task that serves it."""

    def __init__(self, context: Any) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._context = context
        self._bytes = 0
        self._is_between_calls = False
        self._is_spent = False

    def end_after_call(self) -> None:
        if self._is_between_calls and not self._is_spent:
            self._task.cancel()
        self._is_spent = True

    async def next_request(self) -> bytes | None:
        """None if the stream is to end."""
        if self._is_spent or self._bytes > _MOST_BYTES:
            return None
        self._is_between_calls = True
        try:
            data = await self._context.read()
        except asyncio.CancelledError:
            # Any cancellation but our own is gRPC's.
            if not self._is_spent or self._task.uncancel():
                raise
            return None
        finally:
            self._is_between_calls = False
        if data is grpc.aio.EOF:
            return None
        self._bytes += MESSAGE_PREFIX.size + len(data)
        return data  # type: ignore[no-any-return]


class SharedStreams:
    def __init__(self) -> None:
        self._open: set[SharedStream] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for stream in self._open:
            stream.end_after_call()

    @contextmanager
    def serving(self, context: Any) -> Iterator[SharedStream]:
        stream = SharedStream(context)
        if self._closed:
            stream.end_after_call()
        timer = asyncio.get_running_loop().call_later(_MOST_SECONDS, stream.end_after_call)
        self._open.add(stream)
        try:
            yield stream
        finally:
            self._open.remove(stream)
            timer.cancel()
