"""Bulk operations. A dry run counts the matches, and confirming it starts the real one."""

from datetime import timedelta

from starlette.responses import Response

from shardq.v1 import admin_service_pb2 as admin
from shardq_cluster.errors import Invalid, InvalidField, NotFound, WrongState
from shardq_cluster.values.side_effects import erases_chains, side_effects
from shardq_router.http.console import inputs, task_filter, wording
from shardq_router.http.console.links import link
from shardq_router.http.console.visit import Visit

_Start = admin.RetryTasksRequest | admin.CancelTasksRequest | admin.DeleteTasksRequest
_REQUESTS: dict[str, type[_Start]] = {
    "retry": admin.RetryTasksRequest,
    "cancel": admin.CancelTasksRequest,
    "delete": admin.DeleteTasksRequest,
}


async def count(visit: Visit) -> Response:
    """The filter is in the address, or in the form as it stood on the screen."""
    action = visit.asked("action")
    visit.query = task_filter.given(visit.query | visit.form)
    wanted = task_filter.read(visit.query)
    if not wanted.ListFields():
        raise Invalid("the filter is empty, and would match every task of every queue")
    return await _start_counting(visit, action, wanted)


async def count_again(visit: Visit) -> Response:
    earlier = await _read(visit, visit.asked("id"))
    return await _start_counting(visit, wording.enum_word(earlier, "kind"), earlier.filter)


async def _start_counting(visit: Visit, action: str, wanted: admin.TaskFilter) -> Response:
    request_type = _REQUESTS[inputs.choice(action, "action", tuple(_REQUESTS))]
    started = await visit.call(request_type(filter=wanted, dry_run=True))
    return visit.go(link("/operation", id=started.operation.id))


async def confirm(visit: Visit) -> Response:
    request = admin.ConfirmOperationRequest(id=visit.asked("id"))
    if visit.typed("rate"):
        request.rate = inputs.number(visit.typed("rate"), "rate")
        if not request.rate:
            raise InvalidField("rate", "must be above 0; leave it empty for no limit")
    counted = await _read(visit, request.id)
    if counted.dry_run and counted.state != admin.OPERATION_STATE_DONE:
        raise WrongState("the count has not reached its end, so nobody knows how many it affects")
    earlier = await _confirmation_of(visit, counted)
    started = (await visit.call(request)).operation
    return visit.go(link("/operation", id=started.id), "confirmed-before" if earlier else "")


async def show_all(visit: Visit) -> Response:
    request = admin.ListOperationsRequest(page_size=50, page_token=visit.asked("page"))
    listing = await visit.call(request)
    return visit.render("operations", listing=listing, conditions=task_filter.conditions)


async def show(visit: Visit) -> Response:
    operation = await _read(visit, visit.asked("id"))
    return visit.render(
        "operation",
        operation=operation,
        confirmation=await _confirmation_of(visit, operation),
        conditions=task_filter.conditions,
        erases_chains=erases_chains(operation),
        side_effects=side_effects(operation, await _retention_if_cancelled(visit, operation)),
    )


async def _retention_if_cancelled(visit: Visit, count: admin.Operation) -> timedelta | None:
    if not (count.dry_run and count.kind == admin.OPERATION_KIND_CANCEL and count.filter.queue):
        return None
    found = await visit.glance(admin.GetQueueRequest(name=count.filter.queue))
    return found.queue.retention.ToTimedelta() if found else None


async def stop(visit: Visit) -> Response:
    stopped = await visit.call(admin.StopOperationRequest(id=visit.asked("id")))
    return visit.go(link("/operation", id=stopped.operation.id))


async def _confirmation_of(visit: Visit, operation: admin.Operation) -> admin.Operation | None:
    if not operation.confirmation_id:
        return None
    try:
        return await _read(visit, operation.confirmation_id)
    except NotFound:
        return None


async def _read(visit: Visit, operation_id: str) -> admin.Operation:
    found: admin.GetOperationResponse = await visit.call(admin.GetOperationRequest(id=operation_id))
    return found.operation
