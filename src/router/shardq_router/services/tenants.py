"""AdminService's calls on tenants."""

from collections import Counter
from heapq import nsmallest

from shardq.v1 import admin_service_pb2 as api
from shardq_cluster.errors import InvalidField, NotFound
from shardq_cluster.format.records import home_of
from shardq_cluster.format.times import micros
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import CountTenants, Request, SettingsList, TenantCounts
from shardq_cluster.values.queue_settings import limits_in_force
from shardq_router.reports.paging import out_of_reach, page_size, page_token, read_page_token
from shardq_router.requests import validate

_COUNTS = ("pending", "due", "leased", "parked", "dead")
_DUE_BYTES = 8
_MOST_DUE = 2**63
_LISTING_SECONDS = 30


class TenantCalls:
    _shards: ShardClient

    async def UpdateTenant(self, request: api.UpdateTenantRequest) -> api.UpdateTenantResponse:
        validate.check_queue(request.queue)
        if not request.tenant:
            raise InvalidField(
                "tenant", "is required; UpdateQueue's per_tenant sets the limits of all"
            )
        validate.check_tenant(request.tenant)
        validate.check_size(request.ByteSize(), "the request")
        change = Request(subjects=[home_of(request.queue)], update_tenant=request)
        overrides, settings = (await self._shards.call(change, repeatable=True)).settings
        if not request.dry_run:
            await self._shards.ask_all(Request(install_settings=SettingsList(settings=[overrides])))
        own = overrides.tenant_limits
        limits = limits_in_force(settings.queue.per_tenant, own)
        return api.UpdateTenantResponse(limits=limits, overrides=own)

    async def ListTenants(self, request: api.ListTenantsRequest) -> api.ListTenantsResponse:
        validate.check_queue(request.queue)
        validate.check_tenant(request.tenant)
        size, after = page_size(request.page_size), read_page_token(request.page_token)
        response, names = api.ListTenantsResponse(), [request.tenant]
        if not request.tenant:
            places = await self._places_after(request.queue, after, size + 1, response)
            response.next_page_token = page_token(places[size - 1]) if len(places) > size else ""
            names = [place[_DUE_BYTES:].decode() for place in places[:size]]
            if request.include_without_tenant and not after:
                names.insert(0, "")
        merged: dict[str, api.Tenant] = {}
        if names:
            for counts in await self._count(request.queue, names, response):
                for part in counts.tenants:
                    if (tenant := merged.setdefault(part.name, part)) is not part:
                        _add(tenant, part)
        if "" in merged and not any(getattr(merged[""], count) for count in _COUNTS):
            names.remove("")
        if any(names) and not merged:
            raise NotFound(f"there is no queue {request.queue}")
        response.tenants.extend([merged[name] for name in names if name in merged])
        for tenant in response.tenants:
            is_full = tenant.due and 0 < tenant.limits.max_leased <= tenant.leased
            if is_full and not tenant.blocked_by:
                tenant.blocked_by.append("max_leased")
        return response

    async def _places_after(
        self, queue: str, after: bytes, limit: int, response: api.ListTenantsResponse
    ) -> list[bytes]:
        """A place is a tenant's name after its count of due tasks, which sorts downwards."""
        due: Counter[bytes] = Counter()
        for counts in await self._count(queue, [], response):
            due.update(dict(zip(counts.names, counts.due, strict=True)))
        places = ((_MOST_DUE - count).to_bytes(_DUE_BYTES) + name for name, count in due.items())
        return nsmallest(limit, (place for place in places if place > after))

    async def _count(
        self, queue: str, names: list[str], response: api.ListTenantsResponse
    ) -> list[TenantCounts]:
        asked = Request(count_tenants=CountTenants(queue=queue, tenants=names))
        replies, missing = await self._shards.ask_all(asked, _LISTING_SECONDS)
        if not replies:
            raise out_of_reach(missing)
        response.unreachable_shards[:] = sorted({*response.unreachable_shards, *missing})
        return [reply.tenants for reply in replies.values()]


def _add(tenant: api.Tenant, part: api.Tenant) -> None:
    for name in _COUNTS:
        setattr(tenant, name, getattr(tenant, name) + getattr(part, name))
    if part.due and micros(part.oldest_due_age) >= micros(tenant.oldest_due_age):
        tenant.oldest_due_age.CopyFrom(part.oldest_due_age)
    tenant.blocked_by[:] = sorted({*tenant.blocked_by, *part.blocked_by})
    tenant.counts_are_lower_bounds |= part.counts_are_lower_bounds
