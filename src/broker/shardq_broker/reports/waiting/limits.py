"""This shard's use of the limits of a queue and of one tenant. It counts no rows."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from shardq.v1.admin_service_pb2 import TenantLimits
from shardq_broker.core.policy import Policy
from shardq_broker.core.queues import QueueState
from shardq_broker.core.shard import Shard
from shardq_broker.core.shares.allowance import Allowance
from shardq_broker.features.limits.room import room_under
from shardq_broker.store.listings import Readers
from shardq_broker.store.rooms import ledgers_named
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import LinkCall
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import ledger_of, tenant_ledger_of
from shardq_cluster.v1.link_pb2 import LimitUse, QueueLimits, Reply
from shardq_cluster.v1.records_pb2 import BREAKER_PHASE_OPEN, Ledger, QueueSettings
from shardq_cluster.values.queue_settings import limits_in_force


async def read_limits(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    shard, asked = leader.shard, call.request.read_limits
    limits = QueueLimits(consumers=leader.watchers.count_consumers()[asked.queue])
    if not (queue := shard.queues.get(asked.queue)):
        return Reply(limits=limits)
    limits.settings.CopyFrom(queue.settings)
    chosen, policy = queue.settings.queue, queue.policy
    ledger = await _ledger_here(shard, readers, ledger_of(queue.name), policy)
    use, now = limits.of_queue, leader.clock.now()
    use.limits.paused, use.limits.max_leased = policy.paused, chosen.max_leased
    use.limits.rate_limit = chosen.rate_limit
    _add_room(use, policy, ledger, queue.leased, now)
    _add_share(use, queue.limits, now, is_wanted=queue.wanted)
    if tenant := asked.tenant.encode():
        await _add_tenant(limits.of_tenant, leader, readers, queue, tenant)
    return Reply(limits=limits)


async def _add_tenant(
    use: LimitUse, leader: Leader, readers: Readers, queue: QueueState, tenant: bytes
) -> None:
    tenants = queue.tenants
    own: TenantLimits = tenants.overrides.get(tenant, QueueSettings()).tenant_limits
    use.limits.CopyFrom(limits_in_force(queue.settings.queue.per_tenant, own))
    if not (policy := tenants.policy(tenant).limits):
        return
    ledger = await _ledger_here(leader.shard, readers, tenant_ledger_of(queue.name, tenant), policy)
    now = leader.clock.now()
    _add_room(use, policy, ledger, tenants.leased[tenant], now)
    if account := tenants.accounts.get(tenant):
        _add_share(use, account.limits, now, is_wanted=tenant in tenants.blocked)
        if account.has_tripped():
            use.breaker, use.room.most_leased = BREAKER_PHASE_OPEN, 0


async def _ledger_here(
    shard: Shard, readers: Readers, identity: bytes, policy: Policy
) -> Ledger | None:
    if not (policy.limits_rate and shard.slots.owned[slot_of(identity)]):
        return None
    async with readers.connection() as connection:
        found = await ledgers_named(connection, [identity])
    # The next turn that loads a damaged one reports it.
    with suppress(DecodeError):
        return Ledger.FromString(found[0][1]) if found else None
    return None


def _add_room(use: LimitUse, policy: Policy, ledger: Ledger | None, leased: int, now: int) -> None:
    use.room.CopyFrom(room_under(policy, ledger, now))
    use.room.leased = leased
    if ledger and policy.breaker:
        use.breaker = ledger.breaker
        if ledger.breaker == BREAKER_PHASE_OPEN:
            use.probes_at = ledger.breaker_since + policy.breaker.open_for


def _add_share(use: LimitUse, share: Allowance, now: int, *, is_wanted: bool) -> None:
    """A shard borrows only while a consumer wants its tasks, so only then is a lack a cause."""
    use.room.delivered = share.delivered_in_period(now)
    permits, leases = share.spare(now, use.room.leased)
    use.lacks_permit, use.lacks_lease = is_wanted and permits <= 0, is_wanted and leases <= 0
    use.has_spare_lease = leases > 0
    if is_wanted:
        use.breaker = use.breaker or share.breaker
