"""The features that follow what the core does, in the order in which they are told."""

from shardq_broker.features.chains.hooks import Chains
from shardq_broker.features.limits.hooks import LimitedQueues
from shardq_broker.features.notices.hooks import Notices
from shardq_broker.features.output.hooks import Output
from shardq_broker.features.tenants.hooks import LimitedTenants
from shardq_broker.features.workflows.hooks import Workflows
from shardq_broker.turn.turn import Feature

FEATURES: tuple[type[Feature], ...] = (
    Workflows,
    Chains,
    Output,
    LimitedQueues,
    LimitedTenants,
    Notices,
)
