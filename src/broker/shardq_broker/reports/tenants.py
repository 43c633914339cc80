"""Tenants' counts on this shard, and the recalls that wait for another shard."""

from collections import Counter
from collections.abc import Sequence

from shardq.v1.admin_service_pb2 import Tenant, TenantLimits
from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import DEAD, ID_BITS, NEVER, PARKED, WAITING
from shardq_broker.core.shard import Shard
from shardq_broker.features.tenants.hooks import LimitedTenants
from shardq_broker.store import tenants as store
from shardq_broker.store.listings import Readers
from shardq_broker.store.session import Connection
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import LinkCall
from shardq_cluster.format.times import duration, micros
from shardq_cluster.process.tasks import wait_for_event
from shardq_cluster.v1.link_pb2 import Reply, TenantCounts
from shardq_cluster.v1.records_pb2 import QueueSettings
from shardq_cluster.values.queue_settings import limits_in_force

_MOST_COUNTED = 100_000
_TENANTS_AT_ONCE = 5000
_RECALL_WAIT_SECONDS = 20


async def await_recalls(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    limited, shard = leader.shard.states.of(LimitedTenants), call.request.await_recalls
    await wait_for_event(limited.recalled[shard], _RECALL_WAIT_SECONDS)
    if not call.caller.connected:
        return Reply()
    limited.recalled[shard].clear()
    return Reply(recalls=limited.recalls.pop(shard, ()))


async def count_tenants(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    asked, shard, now = call.request.count_tenants, leader.shard, leader.clock.now()
    if not (queue := shard.queues.get(asked.queue)):
        return Reply(tenants=TenantCounts())
    async with readers.connection() as connection:
        if asked.tenants:
            names = [name for name in asked.tenants if name]
            described = await _describe(shard, connection, queue, names, now) if names else []
            if "" in asked.tenants:
                described.append(await _describe_without_tenant(shard, connection, queue, now))
            return Reply(tenants=TenantCounts(tenants=described))
        due = await _due_of_each(shard, connection, queue, now)
    return Reply(tenants=TenantCounts(names=due.keys(), due=due.values()))


def _listed_lanes(queue: QueueState) -> list[int]:
    return [
        lane
        for lane, count in queue.counts.items()
        if count and (lane < 0 or lane in (WAITING, PARKED, DEAD))
    ]


async def _due_of_each(
    shard: Shard, connection: Connection, queue: QueueState, now: int
) -> dict[bytes, int]:
    overrides = queue.tenants.overrides
    due = Counter({name: 0 for name, each in overrides.items() if each.tenant_limits.ListFields()})
    for lane in _listed_lanes(queue):
        after = b""
        while found := await store.first_of_each(
            connection, queue.name, lane, after, _TENANTS_AT_ONCE
        ):
            after = found[-1][0]
            due.update({name: 0 for name, _ in found})
            names = [name for name, first in found if lane <= WAITING and first >> ID_BITS <= now]
            counts = await store.count_rows(
                connection, shard.slots.owned, queue.name, lane, names, (0, now), _MOST_COUNTED
            )
            due.update({name: count for name, (count, _) in zip(names, counts, strict=True)})
    leased = queue.tenants.leased
    return {name: max(count - leased[name], 0) for name, count in due.items()}


async def _describe(
    shard: Shard, connection: Connection, queue: QueueState, names: Sequence[str], now: int
) -> list[Tenant]:
    described = {name.encode(): _settings_of(queue, name) for name in names}

    async def count(lane: int, start: int, end: int) -> list[tuple[Tenant, int, int]]:
        counts = await store.count_rows(
            connection,
            shard.slots.owned,
            queue.name,
            lane,
            list(described),
            (start, end),
            _MOST_COUNTED,
        )
        found = [(tenant, *each) for tenant, each in zip(described.values(), counts, strict=True)]
        for tenant, rows, _ in found:
            tenant.counts_are_lower_bounds |= rows == _MOST_COUNTED
        return [each for each in found if each[1]]

    for lane in _listed_lanes(queue):
        for tenant, rows, _ in await count(lane, 0 if lane > WAITING else now + 1, NEVER):
            state = {PARKED: "parked", DEAD: "dead"}.get(lane, "pending")
            setattr(tenant, state, getattr(tenant, state) + rows)
        if lane <= WAITING:
            for tenant, rows, oldest in await count(lane, 0, now):
                tenant.due += rows
                tenant.oldest_due_age.CopyFrom(
                    duration(max(now - oldest, micros(tenant.oldest_due_age)))
                )
    for name, tenant in described.items():
        tenant.leased = queue.tenants.leased[name]
        tenant.due = max(tenant.due - tenant.leased, 0)
        tenant.pending += tenant.due
        if not tenant.due:
            tenant.ClearField("oldest_due_age")
        if tenant.limits.paused:
            tenant.blocked_by.append("paused")
        elif tenant.due and (account := queue.tenants.accounts.get(name)):
            if account.has_tripped() or account.limits.breaker:
                tenant.blocked_by.append("breaker")
            elif name in queue.tenants.blocked:
                tenant.blocked_by.extend(account.limits.blocked_by(now, tenant.leased, tenant.due))
    return list(described.values())


async def _describe_without_tenant(
    shard: Shard, connection: Connection, queue: QueueState, now: int
) -> Tenant:
    """No limit of a tenant binds them."""
    them = Tenant(limits=TenantLimits(weight=1), leased=queue.tenants.held(b"", is_demoted=False))
    oldest = now
    for lane, count in list(queue.counts.items()):
        if not count or not (0 <= lane <= PARKED or lane == DEAD):
            continue
        # Only a lane that they share with tenants' tasks must be read to count them.
        is_shared = lane >= WAITING
        read, rows, ready, first = await store.count_without_tenant(
            connection,
            shard.slots.owned,
            (queue.name, lane),
            now,
            NEVER if is_shared else now,
            _MOST_COUNTED,
        )
        them.counts_are_lower_bounds |= read == _MOST_COUNTED
        state = {PARKED: "parked", DEAD: "dead"}.get(lane, "pending")
        setattr(them, state, getattr(them, state) + (rows if is_shared else count))
        if ready and lane <= WAITING:
            them.due, oldest = them.due + ready, min(oldest, first)
    them.due, them.pending = max(them.due - them.leased, 0), max(them.pending - them.leased, 0)
    if them.due:
        them.oldest_due_age.CopyFrom(duration(now - oldest))
    return them


def _settings_of(queue: QueueState, name: str) -> Tenant:
    overrides = queue.tenants.overrides.get(name.encode(), QueueSettings()).tenant_limits
    limits = limits_in_force(queue.settings.queue.per_tenant, overrides)
    return Tenant(name=name, limits=limits, overrides=overrides)
