"""Merging the shards' pages of one listing."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from shardq_cluster.errors import Unreachable
from shardq_cluster.format.identity import SLOT_COUNT
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Page, Reply, Request
from shardq_cluster.values.words import shards_away

T = TypeVar("T")


def in_order(
    pages: Sequence[Page], entries: Callable[[Page], Sequence[T]]
) -> tuple[list[tuple[bytes, T]], bytes]:
    """Entries with their places, and the place reached: empty at the end of the listing."""
    # Past the place where any shard stopped searching, the order is not yet known.
    reached = min((page.searched_to for page in pages if page.searched_to), default=b"")
    found = {
        place: entry
        for page in pages
        for place, entry in zip(page.places, entries(page), strict=True)
        if not reached or place <= reached
    }
    return [(place, found[place]) for place in sorted(found)], reached


def covers_every_slot(pages: Sequence[Page]) -> bool:
    """Whether each slot was read by exactly one shard."""
    return sum(int.from_bytes(page.slots) for page in pages) == int.from_bytes(b"\1" * SLOT_COUNT)


async def ask_every_shard(shards: ShardClient, request: Request) -> list[Reply]:
    replies, missing = await shards.ask_all(request)
    if missing:
        raise Unreachable(shards_away(missing))
    return list(replies.values())


async def read_every_slot(shards: ShardClient, request: Request) -> list[Page]:
    pages = [reply.page for reply in await ask_every_shard(shards, request)]
    # Rows that change shards between two shards' searches would be seen twice, or not at all.
    if not covers_every_slot(pages):
        raise Unreachable("slots are moving")
    return pages
