"""The list of queues, and one queue with its settings."""

import json
from contextlib import suppress

from starlette.responses import Response

from shardq.protocol.reasons import Reason
from shardq.protocol.settings import ERASING, UNCOUNTED
from shardq.v1.admin_service_pb2 import (
    GetQueueRequest,
    GetQueueResponse,
    ListQueuesRequest,
    Queue,
    QueueStats,
    UpdateQueueRequest,
)
from shardq_cluster.errors import ApiError, Unreachable
from shardq_cluster.security.principal import Denied
from shardq_router.http.console.links import link
from shardq_router.http.console.pages import why
from shardq_router.http.console.settings_form import QUEUE
from shardq_router.http.console.visit import Visit


async def show_all(visit: Visit) -> Response:
    if not visit.offers.lists_queues:
        return visit.render("unlisted")
    request = ListQueuesRequest(
        prefix=visit.asked("prefix").strip(), page_token=visit.asked("page")
    )
    listing = await visit.call(request)
    for stats in listing.stats.values():
        visit.lacks(stats.unreachable_shards)
    return visit.render("queues", listing=listing, sample=_sample)


async def choose_queue(visit: Visit, section: str) -> Response:
    """In place of a page about all queues, for a token that has only some."""
    return visit.render("choose", listing=await visit.call(ListQueuesRequest()), section=section)


async def show(visit: Visit) -> Response:
    found = await read_queue(visit, visit.asked("name"))
    return visit.render(
        "queue",
        queue=found.queue,
        stats=found.stats,
        why=await why.of_queue(visit, found.queue.name, found.stats),
        sample=_sample,
        form=QUEUE,
    )


async def save(visit: Visit) -> Response:
    stored = (await read_queue(visit, visit.asked("name"))).queue
    wanted, mask = QUEUE.changes(visit.form, stored)
    if mask.paths:
        wanted.name = stored.name
        request = UpdateQueueRequest(queue=wanted, update_mask=mask)
        erasing = [f"{name}={visit.typed(name)}" for name in ERASING if name in mask.paths]
        if erasing and (erasures := await _erasures(visit, request)):
            visit.make_sure(" ".join(erasures), " ".join(erasing))
        await visit.call(request)
    return visit.go(visit.here(), "saved" if mask.paths else "unchanged")


async def _erasures(visit: Visit, request: UpdateQueueRequest) -> list[str]:
    trial = UpdateQueueRequest(queue=request.queue, update_mask=request.update_mask, dry_run=True)
    try:
        return [erasure.summary for erasure in (await visit.call(trial)).erasures]
    except ApiError as error:
        if error.reason != Reason.UPGRADE_NEEDED:
            raise
        return [UNCOUNTED]


async def set_paused(visit: Visit, *, paused: bool) -> Response:
    # An update would bring back a queue that has been deleted.
    name = (await read_queue(visit, visit.asked("name"))).queue.name
    await visit.call(UpdateQueueRequest(queue=Queue(name=name, paused=paused)))
    return visit.go(link("/queue", name=name), "paused" if paused else "resumed")


async def read_queue(visit: Visit, name: str) -> GetQueueResponse:
    found: GetQueueResponse = await visit.call(GetQueueRequest(name=name))
    visit.lacks(found.stats.unreachable_shards)
    return found


async def require_queue(visit: Visit, name: str) -> None:
    """For a list that is empty, perhaps because its queue was mistyped. No name means all."""
    with suppress(Denied, Unreachable):
        if name:
            await read_queue(visit, name)


def _sample(stats: QueueStats) -> str:
    """What charts.js keeps of one queue at one moment."""
    levels = {name: getattr(stats, name) for name in ("pending", "due", "leased")}
    levels["age"] = stats.oldest_due_age.ToMilliseconds() / 1000
    totals = {name: getattr(stats.totals, name) for name in ("enqueued", "completed", "failed")}
    return json.dumps(
        {
            "levels": levels,
            "totals": totals,
            "missing": ",".join(stats.unreachable_shards),
            "dueIsLowerBound": stats.due_is_lower_bound,
        }
    )
