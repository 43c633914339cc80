"""Dead tasks by the kind of their error."""

from starlette.responses import Response

from shardq.v1.admin_service_pb2 import SummarizeErrorsRequest, TaskFilter
from shardq.v1.task_pb2 import TASK_STATE_DEAD
from shardq_cluster.errors import ApiError
from shardq_router.http.console.pages.queues import choose_queue, require_queue
from shardq_router.http.console.visit import Visit


async def show(visit: Visit) -> Response:
    queue = visit.asked("queue").strip()
    if not (queue or visit.sees_every_queue):
        return await choose_queue(visit, "Dead")
    wanted = TaskFilter(queue=queue, state=TASK_STATE_DEAD)
    try:
        summary = await visit.call(
            SummarizeErrorsRequest(filter=wanted, by_kind=True, fold_steps=True)
        )
        if not summary.groups:
            await require_queue(visit, queue)
    except ApiError as problem:
        # Keep the search, in which the name can be put right.
        return visit.render("dead", problem, queue=queue)
    return visit.render("dead", summary=summary, queue=queue)
