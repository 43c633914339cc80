"""Merging the shards' pages of one listing."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from shardq_cluster.format.identity import SLOT_COUNT
from shardq_cluster.v1.link_pb2 import Page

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
