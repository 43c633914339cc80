"""When a shard reports to a tenant's home, and when the home asks it to."""

from shardq_broker.core.policy import Policy
from shardq_broker.core.queues import QueueState
from shardq_broker.core.records import content_of, store_record
from shardq_broker.core.shard import Shard
from shardq_broker.features.tenants.limits import TenantAccount
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import Need
from shardq_cluster.v1.records_pb2 import Ledger

# What is lent and not used goes back after this long.
_IDLE_AFTER = SECOND


def review(queue: QueueState, now: int, refresh_after: int) -> None:
    """Find the accounts that time alone has changed."""
    tenants = queue.tenants
    for tenant, account in tenants.accounts.items():
        limits = account.limits
        is_waiting = tenant in tenants.blocked and queue.wanted
        if not is_waiting and now - account.used_at > _IDLE_AFTER:
            limits.give_up_spare(tenants.leased[tenant])
        if limits.has_spare(now, tenants.leased[tenant], is_waiting=is_waiting):
            tenants.changed.add(account)
        elif is_waiting and limits.is_starved(now, refresh_after):
            # Where there is less than one for each shard, asking again is how they take turns.
            account.must_report = True
            tenants.changed.add(account)


def need_of(queue: QueueState, account: TenantAccount, now: int) -> Need | None:
    """What to tell the home, if it must hear. An account that is at rest is closed."""
    tenants, limits, tenant = queue.tenants, account.limits, account.tenant
    delivers = queue.wanted and not (queue.policy.paused or tenants.policy(tenant).paused)
    due = queue.rotation.count_due(tenant, now) if queue.rotation and delivers else 0
    need = limits.need(now, account.policy.version, tenants.leased[tenant], 0, due, always=True)
    assert need is not None
    if account.must_report or limits.is_news(need):
        account.must_report = False
        limits.note_report(now)
        return need
    if not (need.held.ListFields() or due):
        del tenants.accounts[tenant]
    return None


def keep_ledger(shard: Shard, identity: bytes, ledger: Ledger, policy: Policy) -> None:
    """Store it, or let it expire if all it remembers is when its permits and burst are free."""
    for name in [name for name, each in ledger.accounts.items() if not each.held.ListFields()]:
        del ledger.accounts[name]
    before = shard.work.rows[identity]
    if ledger.accounts:
        if ledger != content_of(before, Ledger):
            store_record(shard, identity, ledger)
        return
    restored_at = ledger.burst_debt_at + ledger.burst_debt * policy.period / (policy.permits or 1)
    if (needed_until := max(ledger.permits_busy_until, int(restored_at))) > shard.now:
        store_record(shard, identity, ledger, expire_at=needed_until)
    elif before:
        shard.transition(before, None)
