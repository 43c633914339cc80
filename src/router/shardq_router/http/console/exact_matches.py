"""Every search by the start of a name lists the whole name first, whatever its state."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from shardq.v1.admin_service_pb2 import ListTasksRequest
from shardq.v1.chain_service_pb2 import ListChainsRequest
from shardq_cluster.errors import ApiError
from shardq_router.http.console.visit import Visit

T = TypeVar("T")

# A shard searches for a quarter of a second before it ends a page.
_MOST_PAGES = 20


class Exact(NamedTuple, Generic[T]):
    found: Sequence[T] = ()
    # There may be a match in what was not searched.
    gave_up: bool = False


async def find_exact(
    visit: Visit,
    searches: Iterable[ListTasksRequest | ListChainsRequest],
    entries: Callable[[Any], Sequence[T]],
) -> Exact[T]:
    """What the first of these searches finds that finds anything, so the cheapest go first."""
    if visit.asked("page"):
        return Exact()
    # A token may be limited to one state, and the ordinary search still has its answer.
    with suppress(ApiError):
        for request in searches:
            for _ in range(_MOST_PAGES):
                listing = await visit.call(request)
                if found := entries(listing):
                    return Exact(list(found))
                request.page_token = listing.next_page_token
                if not request.page_token:
                    break
            else:
                return Exact(gave_up=True)
    return Exact()
