"""A shard in memory alone, for testing rules without Postgres."""

from random import Random

from shardq_broker.core.shard import Shard, WorkingSet
from shardq_broker.core.slots import Slot, SlotTable
from shardq_broker.tasks.enqueue.rules import enqueue
from shardq_cluster.format.identity import SLOT_COUNT, identity_of
from shardq_cluster.format.times import SECOND
from tests.broker.requests import new_task


class _Rows(dict):
    """Every row is loaded, so one that is not here does not exist."""

    def __missing__(self, identity):
        return None


def new_shard(name="a", owner="a"):
    slots = SlotTable(name, [Slot(number, owner, 1) for number in range(SLOT_COUNT)])
    shard = Shard(slots, Random(0))
    shard.now, shard.work = 1_900_000_000 * SECOND, WorkingSet(rows=_Rows())
    return shard


def add_task(shard, key="k", **fields):
    task = new_task(key, **fields)
    identity = identity_of(task.queue, task.group, key)
    enqueue(shard, identity, task)
    return shard.work.rows[identity]
