"""The limits and counts of a queue's tenants."""

from collections.abc import AsyncGenerator
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from google.protobuf.field_mask_pb2 import FieldMask

from shardq._client.base import Base
from shardq._client.faces import iteration, operation
from shardq._model.messages import build, to_record
from shardq._model.times import Span
from shardq.v1 import admin_service_pb2 as api


@dataclass(frozen=True, kw_only=True)
class Breaker:
    """The circuit breaker of a queue or a tenant. What is left out has the server's default."""

    failure_ratio: float | None = None
    min_attempts: int | None = None
    window: Span | None = None
    open_for: Span | None = None
    ramp: Span | None = None


@dataclass(frozen=True, kw_only=True)
class TenantLimits:
    """What one tenant of a queue may have, over the whole cluster. A limit of 0 is off."""

    weight: float | None = None
    rate_limit: float | None = None
    burst: int | None = None
    max_leased: int | None = None
    paused: bool | None = None
    breaker: Breaker | None = None


class TenantChanges(TypedDict, total=False):
    weight: float | None
    rate_limit: float | None
    burst: int | None
    max_leased: int | None
    paused: bool | None
    breaker: Breaker | None


@dataclass(frozen=True)
class Tenant:
    """`limits` are all that apply to it, and `overrides` those of them that are its own."""

    name: str
    limits: TenantLimits
    overrides: TenantLimits
    pending: int
    due: int
    leased: int
    parked: int
    dead: int
    oldest_due_age: timedelta | None
    blocked_by: list[str]
    counts_are_lower_bounds: bool


def limits_message(**limits: Any) -> api.TenantLimits:
    if isinstance(breaker := limits.get("breaker"), Breaker):
        limits["breaker"] = build(api.Breaker, **asdict(breaker))
    return build(api.TenantLimits, **limits)


class Tenants(Base):
    @operation
    async def update_tenant(
        self, queue: str, tenant: str, **limits: Unpack[TenantChanges]
    ) -> TenantLimits:
        """Override the limits that are given. None returns one to the queue's `per_tenant`.

        Returns all the limits that now apply to the tenant.
        """
        request = build(
            api.UpdateTenantRequest,
            queue=queue,
            tenant=tenant,
            limits=limits_message(**limits),
            update_mask=FieldMask(paths=limits) if limits else None,
        )
        return to_record(TenantLimits, (await self.caller.call(request)).limits)

    @iteration
    async def list_tenants(
        self, queue: str, *, tenant: str = "", include_without_tenant: bool = False
    ) -> AsyncGenerator[Tenant, None]:
        """Yield the tenants that have tasks or overrides, those with the most due tasks first.

        With `tenant`, yield only that one, even if it has nothing. With `include_without_tenant`,
        the tasks that have none come first, under an empty name.
        """
        request = build(api.ListTenantsRequest, queue=queue, tenant=tenant)
        request.include_without_tenant = include_without_tenant
        async for page in self.caller.pages(request):
            for each in page.tenants:
                yield to_record(Tenant, each, overrides=to_record(TenantLimits, each.overrides))
