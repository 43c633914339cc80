"""The consumers that are connected, and the tasks of one."""

from starlette.responses import Response

from shardq.v1.admin_service_pb2 import (
    GetQueueRequest,
    ListTasksRequest,
    ListWorkersRequest,
    TaskFilter,
)
from shardq_router.http.console.pages.queues import choose_queue
from shardq_router.http.console.visit import Visit


async def show_all(visit: Visit) -> Response:
    queue = visit.asked("queue").strip()
    if not (queue or visit.sees_every_queue):
        return await choose_queue(visit, "Workers")
    listing = await visit.call(ListWorkersRequest(queue=queue, page_token=visit.asked("page")))
    found = await visit.glance(GetQueueRequest(name=queue)) if queue else None
    return visit.render("workers", listing=listing, queue=queue, found=found)


async def show(visit: Visit) -> Response:
    """Also for one that has gone, while its leases last."""
    name, queue = visit.asked("name"), visit.asked("queue")
    if not (queue or visit.sees_every_queue):
        return await choose_queue(visit, "Workers")
    wanted = TaskFilter(queue=queue, worker=name)
    listing = await visit.call(ListTasksRequest(filter=wanted, page_token=visit.asked("page")))
    return visit.render(
        "worker", listing=listing, name=name, queue=queue, sees_every_queue=visit.sees_every_queue
    )
