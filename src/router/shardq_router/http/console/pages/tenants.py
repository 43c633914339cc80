"""A queue's tenants, and one tenant with its limits."""

from google.protobuf.field_mask_pb2 import FieldMask
from starlette.responses import Response

from shardq.v1.admin_service_pb2 import (
    ListTasksRequest,
    ListTenantsRequest,
    Queue,
    TaskFilter,
    Tenant,
    TenantLimits,
    UpdateTenantRequest,
)
from shardq_cluster.errors import Invalid
from shardq_router.http.console import inputs
from shardq_router.http.console.links import link
from shardq_router.http.console.pages.queues import read_queue
from shardq_router.http.console.settings_form import TENANT
from shardq_router.http.console.visit import Visit


async def show_all(visit: Visit) -> Response:
    found = await read_queue(visit, visit.asked("queue"))
    request = ListTenantsRequest(
        queue=found.queue.name,
        tenant=inputs.name(visit.asked("name")),
        include_without_tenant=True,
        page_size=50,
        page_token=visit.asked("page"),
    )
    listing = await visit.call(request)
    if request.tenant and not await _is_known(visit, request.queue, listing.tenants[0]):
        del listing.tenants[:]
    return visit.render(
        "tenants", queue=found.queue, stats=found.stats, listing=listing, sought=request.tenant
    )


async def show(visit: Visit) -> Response:
    queue, tenant = await _read(visit)
    is_known = await _is_known(visit, queue.name, tenant)
    return visit.render("tenant", queue=queue, tenant=tenant, is_known=is_known, form=TENANT)


async def _is_known(visit: Visit, queue: str, tenant: Tenant) -> bool:
    """The API describes any name that it is asked for, and counts no finished task but the dead."""
    if tenant.pending or tenant.leased or tenant.parked or tenant.dead:
        return True
    if tenant.overrides.ListFields():
        return True
    wanted = TaskFilter(queue=queue, tenant=tenant.name)
    return bool((await visit.call(ListTasksRequest(filter=wanted, page_size=1))).tasks)


async def save(visit: Visit) -> Response:
    _, tenant = await _read(visit)
    wanted, mask = TENANT.changes(visit.form, tenant.overrides)
    if not mask.paths:
        return visit.go(visit.here(), "unchanged")
    return await _update(visit, wanted, mask, "saved")


async def set_paused(visit: Visit, *, paused: bool) -> Response:
    queue, _ = await _read(visit)
    # Resuming leaves no override behind, unless the queue pauses all its tenants.
    wanted = TenantLimits(paused=paused) if paused or queue.per_tenant.paused else TenantLimits()
    notice = "tenant-paused" if paused else "tenant-resumed"
    return await _update(visit, wanted, FieldMask(paths=["paused"]), notice)


async def reset(visit: Visit) -> Response:
    await _read(visit)
    every_limit = FieldMask(paths=[field.name for field in TenantLimits.DESCRIPTOR.fields])
    return await _update(visit, TenantLimits(), every_limit, "tenant-reset")


async def _update(visit: Visit, limits: TenantLimits, mask: FieldMask, notice: str) -> Response:
    queue, tenant = visit.asked("queue"), visit.asked("tenant")
    await visit.call(
        UpdateTenantRequest(queue=queue, tenant=tenant, limits=limits, update_mask=mask)
    )
    return visit.go(link("/tenant", queue=queue, tenant=tenant), notice)


async def _read(visit: Visit) -> tuple[Queue, Tenant]:
    queue = (await read_queue(visit, visit.asked("queue"))).queue
    if not visit.asked("tenant"):
        raise Invalid("tenant is required")
    listing = await visit.call(ListTenantsRequest(queue=queue.name, tenant=visit.asked("tenant")))
    return queue, listing.tenants[0]
