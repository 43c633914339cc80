"""Why tasks wait, for a task's page and a queue's. Both can do without it."""

from contextlib import suppress

from shardq.v1 import task_pb2 as api
from shardq.v1.admin_service_pb2 import ExplainQueueRequest, QueueStats
from shardq.v1.task_service_pb2 import ExplainTaskRequest
from shardq_cluster.errors import ApiError
from shardq_router.http.console.visit import Visit

# In a queue that keeps up, some task is always just about to be delivered.
_BRIEF_SECONDS = 2


async def of_task(visit: Visit, task: api.Task) -> list[api.Explanation]:
    if task.state in (api.TASK_STATE_PENDING, api.TASK_STATE_PARKED):
        with suppress(ApiError):
            request = ExplainTaskRequest(queue=task.queue, key=task.key, group=task.group)
            return [(await visit.call(request)).explanation]
    return []


async def of_queue(visit: Visit, name: str, stats: QueueStats) -> list[api.Explanation]:
    if stats.due or stats.parked:
        with suppress(ApiError):
            found = (await visit.call(ExplainQueueRequest(name=name))).explanations
            keeps_up = stats.oldest_due_age.seconds < _BRIEF_SECONDS
            return [it for it in found if not (keeps_up and it.reason == api.WAIT_REASON_BACKLOG)]
    return []
