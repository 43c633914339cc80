"""Enqueueing a task by hand. The form always has a key, so sending it twice makes one task."""

import secrets

from starlette.responses import Response

from shardq.limits import MAX_PRIORITY
from shardq.v1.admin_service_pb2 import GetQueueRequest
from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import ENQUEUE_OUTCOME_DUPLICATE, EnqueueRequest, GetTaskRequest
from shardq_cluster.errors import Invalid, InvalidField, NotFound, Unreachable, quoted
from shardq_cluster.security.principal import Denied
from shardq_router.http.console import inputs
from shardq_router.http.console.links import link, task_link
from shardq_router.http.console.visit import Visit
from shardq_router.requests import validate

_PRIORITIES = tuple(map(str, range(MAX_PRIORITY, -MAX_PRIORITY - 1, -1)))


async def show(visit: Visit) -> Response:
    if not visit.offers.action(visit.here()):
        queue = quoted(visit.asked("queue"), 128) if visit.asked("queue") else "any queue"
        raise Denied(f"this token has no right to produce {queue}")
    return visit.render("enqueue", key=f"manual-{secrets.token_hex(6)}", priorities=_PRIORITIES)


async def send(visit: Visit) -> Response:
    task = _described(visit)
    try:
        await visit.call(GetQueueRequest(name=task.queue))
    except Denied:
        # A token that only produces cannot tell whether the queue is new.
        pass
    except (NotFound, Unreachable) as error:
        where = "" if isinstance(error, NotFound) else " on the shards that answer"
        visit.make_sure(
            f"there is no queue {task.queue}{where}, so this may create it.", task.queue
        )
    [result] = (await visit.call(EnqueueRequest(tasks=[task]))).results
    if result.outcome == ENQUEUE_OUTCOME_DUPLICATE:
        raise Invalid(f"{task.queue} already has a task {quoted(task.key)}", "key")
    # It may be done and forgotten by now.
    found = await visit.glance(GetTaskRequest(queue=task.queue, key=task.key, group=task.group))
    address = task_link(found.task) if found else link("/queue", name=task.queue)
    return visit.go(address, "enqueued")


def _described(visit: Visit) -> NewTask:
    task = NewTask(
        queue=visit.typed("queue"),
        key=inputs.name(visit.typed("key")),
        group=inputs.name(visit.typed("group")),
        tenant=inputs.name(visit.typed("tenant")),
        payload=inputs.payload(visit.form.get("payload", ""), "payload"),
        headers=inputs.headers(visit.typed("headers"), "headers"),
        priority=int(inputs.choice(visit.typed("priority") or "0", "priority", _PRIORITIES)),
    )
    validate.check_queue(task.queue)
    if not task.key:
        raise InvalidField("key", "is required: it keeps a repeat from making a second task")
    if visit.typed("when"):
        task.due_time.FromDatetime(inputs.instant(visit.typed("when"), "when"))
    return task
