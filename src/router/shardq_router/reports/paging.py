"""Page tokens, and asking every shard for its part of a page."""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from shardq.limits import LEVEL, MAX_RESPONSE_BYTES
from shardq_cluster.errors import Invalid, InvalidField, Unreachable
from shardq_cluster.format.identity import SLOT_COUNT
from shardq_cluster.link.pages import covers_every_slot, in_order
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.link.topology import Topology
from shardq_cluster.security.seals import Seals
from shardq_cluster.v1.link_pb2 import ListRecords, Page, Reply, Request
from shardq_cluster.values.words import shards_away

M = TypeVar("M", bound=Message)

_PAGE_BYTES = MAX_RESPONSE_BYTES - (64 << 10)
_EVERY_SLOT = int.from_bytes(b"\1" * SLOT_COUNT)
_MOVE_SECONDS = 3
_PAUSE_SECONDS = 0.01
# No plain token has a full stop.
_CONCEALED = "c."
_PURPOSE = "page token"
# More than a token takes for the longest name, so that the length tells nothing.
_PADDED_BYTES = 256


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
        raise InvalidField("page_token", "is not one from a previous response")
    return place


def concealed(token: str, seals: Seals) -> str:
    return _CONCEALED + seals.seal(_PURPOSE, token.encode().ljust(_PADDED_BYTES))


def revealed(token: str, seals: Seals) -> str:
    """Anything else is returned as it is, for `read_page_token` to judge."""
    data = seals.open(_PURPOSE, token[len(_CONCEALED) :]) if token.startswith(_CONCEALED) else None
    return token if data is None else data.decode().rstrip()


def out_of_reach(shards: Sequence[str]) -> Unreachable:
    return Unreachable(shards_away(shards) if shards else "no shard answers")


async def ask_some(shards: ShardClient, request: Request) -> tuple[list[Reply], list[str]]:
    """The replies, of which there is at least one, and the shards that gave none."""
    replies, missing = await shards.ask_all(request)
    if not replies:
        raise out_of_reach(missing)
    return list(replies.values()), missing


async def ask_for_counts(shards: ShardClient, request: Request) -> tuple[list[Reply], list[str]]:
    """Counts are added up, so one round must have read each slot exactly once."""
    async for replies, missing in _rounds(shards, request):
        pages = [reply.page for reply in replies]
        if missing or (all(page.slots for page in pages) and covers_every_slot(pages)):
            break
    return replies, missing


async def ask_for_pages(shards: ShardClient, request: Request) -> tuple[list[Page], list[str]]:
    """Pages are merged by place, so a later round may fill in what an earlier one has missed."""
    pages: list[Page] = []
    covered = 0
    async for replies, missing in _rounds(shards, request):
        for reply in replies:
            slots = int.from_bytes(reply.page.slots)
            if slots & ~covered or not reply.page.slots:
                pages.append(reply.page)
                covered |= slots
        if missing or covered == _EVERY_SLOT:
            break
    return pages, missing


async def _rounds(
    shards: ShardClient, request: Request
) -> AsyncIterator[tuple[list[Reply], list[str]]]:
    """Ends with a round in which no slot has moved. A move that is stuck counts as missing."""
    topology, give_up = shards.topology, time.monotonic() + _MOVE_SECONDS
    while True:
        owners, moving = list(topology.owners), _moving(topology)
        replies, missing = await ask_some(shards, request)
        yield replies, missing
        moving |= _moving(topology)
        # Brokers of the release before do not say which slots they have read.
        if topology.level < LEVEL or (not moving and owners == topology.owners):
            return
        if moving and time.monotonic() > give_up:
            yield replies, sorted(moving)
            return
        await asyncio.sleep(_PAUSE_SECONDS)


def _moving(topology: Topology) -> set[str]:
    statuses = filter(None, map(topology.status_of, topology.leaders))
    return {status.shard for status in statuses if status.leaving_slots or status.arriving_slots}


async def list_records(
    shards: ShardClient, asked: ListRecords, request: Paged, show: Callable[[bytes], M]
) -> tuple[list[M], str, list[str]]:
    """A page, the token of the next, and the shards that are missing from it."""
    asked.after, asked.limit = read_page_token(request.page_token), page_size(request.page_size)
    pages, missing = await ask_for_pages(shards, Request(list_records=asked))
    found, reached = in_order(pages, lambda page: page.items)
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
