"""Sends a batch in as many requests as the way to the router needs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from shardq import errors
from shardq._transport.connection import Connection
from shardq.protocol.reasons import Reason

T = TypeVar("T")
M = TypeVar("M", bound=Message)


def is_too_large(answer: object) -> bool:
    return isinstance(answer, errors.Error) and answer.reason == Reason.REQUEST_TOO_LARGE


async def in_parts(
    connection: Connection,
    items: Sequence[T],
    request_for: Callable[[Sequence[T]], M],
    send: Callable[[M], Awaitable[Any]],
    is_refusal: Callable[[object], bool] = is_too_large,
) -> AsyncIterator[tuple[Sequence[T], Any]]:
    """Yields consecutive parts of `items`, each with its response or its `errors.Error`.

    A part whose answer `is_refusal` wrote nothing, and is halved. So only a single item is ever
    yielded with a refusal. The next part is sent when the caller asks for it.
    """
    unsent = [items] if items else []
    while unsent:
        part = unsent.pop()
        request, half = request_for(part), len(part) // 2
        if not half or connection.size_limit.allows(request):
            try:
                answer = await send(request)
            except errors.Error as error:
                answer = error
            if not (half and is_refusal(answer)):
                yield part, answer
                continue
        unsent += [part[half:], part[:half]]
