"""Request bodies, bounded in bytes and in time."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from grpc import StatusCode
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive

from shardq.limits import MAX_REQUEST_BYTES
from shardq.protocol.reasons import Reason
from shardq_router.http.statuses import HttpError
from shardq_router.intake.load import Load

# By the start of the path; the first match counts.
_LIMITS = [
    ("/v1/", MAX_REQUEST_BYTES, "64 MiB"),
    # The console's forms that carry a payload, in which a byte may be sent as three.
    ("/enqueue", MAX_REQUEST_BYTES, "64 MiB"),
    ("/task/signal", MAX_REQUEST_BYTES, "64 MiB"),
    ("", 64 << 10, "64 KiB"),
]
_READ_SECONDS = 60
_DISCARD_SECONDS = 2


class LimitedBody:
    def __init__(self, path: str, headers: Headers, receive: Receive) -> None:
        self._receive = receive
        self._limit, self._limit_in_words = next(
            (limit, words) for start, limit, words in _LIMITS if path.startswith(start)
        )
        self._declared = int(headers.get("content-length", 0))
        self._received = 0
        self._ended = False
        # Such a client sends nothing until the first read invites it to.
        self._held_back = "expect" in headers
        self._deadline = asyncio.get_running_loop().time() + _READ_SECONDS

    async def receive(self) -> Message:
        if self._ended:
            return await self._receive()
        self._check(self._declared)
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._next()
        except TimeoutError:
            problem = f"the body did not arrive within {_READ_SECONDS} s"
            raise HttpError(408, StatusCode.DEADLINE_EXCEEDED, problem) from None
        self._received += len(message.get("body", b""))
        self._check(self._received)
        return message

    async def discard_rest(self) -> None:
        """Closing on a client that is still sending would reset it before it reads the answer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while not (self._ended or self._held_back):
                    await self._next()

    async def _next(self) -> Message:
        self._held_back = False
        message = await self._receive()
        self._ended = not message.get("more_body")
        return message

    def _check(self, size: int) -> None:
        if size > self._limit:
            problem = f"the body is over the limit of {self._limit} bytes ({self._limit_in_words})"
            raise HttpError(413, StatusCode.INVALID_ARGUMENT, problem, Reason.REQUEST_TOO_LARGE)


async def read_body(
    request: Request, load: Load, check_size: Callable[[int], None] = lambda _: None
) -> bytes:
    """Bodies on their way in count towards the router's load. `check_size` may refuse one before
    any of it is read, if its length is declared."""
    if (encoding := request.headers.get("content-encoding", "identity")).lower() != "identity":
        problem = f"the body is encoded as {encoding[:20]!r}; send it uncompressed"
        raise HttpError(415, StatusCode.INVALID_ARGUMENT, problem)
    check_size(int(request.headers.get("content-length", 0)))
    body, weight = bytearray(), 0
    try:
        async for chunk in request.stream():
            check_size(len(body) + len(chunk))
            weight += load.admit(len(chunk), draining=True, after=len(body))
            body += chunk
        return bytes(body)
    finally:
        load.release(weight)
