"""UpdateTenant, and a tenant's home."""

from collections.abc import Collection

from shardq.v1.admin_service_pb2 import Queue
from shardq_broker.core.policy import DEFAULT_POLICY
from shardq_broker.core.queues import QueueState
from shardq_broker.features.limits.lending import Lender
from shardq_broker.features.settings.commands import refuse_if_deleting, settings_at_home
from shardq_broker.features.tenants.hooks import LimitedTenants
from shardq_broker.features.tenants.reporting import keep_ledger
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.format.records import subject_of_ledger
from shardq_cluster.v1.link_pb2 import Borrow, Loan, Need, Reply
from shardq_cluster.v1.records_pb2 import Ledger, QueueSettings
from shardq_cluster.values.queue_settings import updated_overrides


async def update_tenant(turn: Turn, call: LinkCall) -> Reply:
    """At the queue's home, which orders the changes."""
    shard, update = turn.shard, call.request.update_tenant
    if (latest := await settings_at_home(turn, call.subjects[0])) is None:
        return Reply(again=True)
    refuse_if_deleting(latest)
    known = shard.queues.get(update.queue)
    before = (known and known.tenants.overrides.get(update.tenant.encode())) or QueueSettings()
    limits = updated_overrides(before.tenant_limits, update)
    overrides = QueueSettings(
        queue=Queue(name=update.queue), tenant=update.tenant, tenant_limits=limits
    )
    if update.dry_run:
        return Reply(settings=[overrides, latest])
    queue = shard.queue(update.queue)
    overrides.version = max(before.version, queue.settings.version << 32) + 1
    shard.configure(overrides)
    return Reply(settings=[overrides, queue.settings])


def lend_to_tenant(
    turn: Turn,
    queue: QueueState,
    identity: bytes,
    ledger: Ledger,
    borrow: Borrow,
    need: Need,
    serving: Collection[str],
) -> Loan:
    shard, limited = turn.shard, turn.shard.states.of(LimitedTenants)
    policy = queue.tenants.policy(subject_of_ledger(identity)[1])
    if policy.version != need.settings_version:
        return Loan()
    limits = policy.limits or DEFAULT_POLICY
    lender = limited.lenders.setdefault(identity, Lender(recalls=True))
    loan = lender.lend(ledger, limits, borrow, need, serving, shard.now)
    if loan.noted:
        limited.recall(identity, lender.to_recall)
    keep_ledger(shard, identity, ledger, limits)
    if not ledger.accounts and lender.is_idle():
        limited.drop_lender(identity, lender.attempts_matter_until(limits), shard.now)
    return loan
