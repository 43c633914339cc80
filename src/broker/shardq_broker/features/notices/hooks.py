"""Following deaths."""

from shardq_broker.core.rows import Row
from shardq_broker.core.shard import Shard
from shardq_broker.features.notices.rules import give_notice
from shardq_broker.metrics.events import NOTICES
from shardq_broker.turn.turn import Feature


class Notices(Feature):
    def died(self, shard: Shard, row: Row) -> None:
        if give_notice(shard, row):
            NOTICES.add(1)
