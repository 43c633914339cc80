"""Page tokens, and asking every shard for its part of a page."""

import base64
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from shardq.limits import MAX_RESPONSE_BYTES
from shardq_cluster.errors import Invalid, Unreachable
from shardq_cluster.link.pages import in_order
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ListRecords, Reply, Request

M = TypeVar("M", bound=Message)

_PAGE_BYTES = MAX_RESPONSE_BYTES - (64 << 10)


class Paged(Protocol):
    page_size: int
    page_token: str


def page_size(asked: int) -> int:
    if asked < 0:
        raise Invalid(f"page_size is {asked}; must be 0 (the default) or more")
    return min(asked or 100, 1000)


def page_token(place: bytes) -> str:
    return base64.urlsafe_b64encode(b"1" + place).decode() if place else ""


def read_page_token(token: str) -> bytes:
    try:
        place = base64.urlsafe_b64decode(token)[1:]
    except ValueError:
        place = b""
    if page_token(place) != token or len(place) > 2048:
        raise Invalid("page_token is not one from a previous response")
    return place


def out_of_reach(shards: Sequence[str]) -> Unreachable:
    return Unreachable(
        f"shard {', '.join(shards)} is out of reach" if shards else "no shard answers"
    )


async def ask_some(shards: ShardClient, request: Request) -> tuple[list[Reply], list[str]]:
    """The replies, of which there is at least one, and the shards that gave none."""
    replies, missing = await shards.ask_all(request)
    if not replies:
        raise out_of_reach(missing)
    return list(replies.values()), missing


async def list_records(
    shards: ShardClient, asked: ListRecords, request: Paged, show: Callable[[bytes], M]
) -> tuple[list[M], str, list[str]]:
    """A page, the token of the next, and the shards that are missing from it."""
    asked.after, asked.limit = read_page_token(request.page_token), page_size(request.page_size)
    replies, missing = await ask_some(shards, Request(list_records=asked))
    found, reached = in_order([reply.page for reply in replies], lambda page: page.items)
    shown = [(place, show(item)) for place, item in found[: asked.limit + 1]]
    return *first_page(shown, reached, asked.limit), missing


def first_page(found: list[tuple[bytes, M]], reached: bytes, limit: int) -> tuple[list[M], str]:
    room = _PAGE_BYTES
    for count, (_, entry) in enumerate(found):
        room -= entry.ByteSize() + 8
        if count and (room < 0 or count == limit):
            found, reached = found[:count], found[count - 1][0]
            break
    return [entry for _, entry in found], page_token(reached)
