from shardq_broker.core.rows import CANCELLED, END, ID_BITS
from shardq_broker.tasks.edit.rules import cancel
from shardq_broker.tasks.retention.rules import delete_expired, overdue_lanes
from shardq_cluster.format.times import SECOND
from tests.broker.memory import add_task, new_shard


def test_the_sweep_stops_at_the_first_row_that_is_still_retained():
    shard, rows = new_shard(), []
    for key in "abc":
        rows.append(cancel(shard, add_task(shard, key)))
        shard.now += 1000 * SECOND
    queue = shard.queues["q"]
    shard.now += 1600 * SECOND
    assert delete_expired(shard, queue, CANCELLED, rows, limit=1) == 1
    assert overdue_lanes(shard) == [(queue, CANCELLED)]
    assert delete_expired(shard, queue, CANCELLED, rows[1:], limit=10) == 1
    assert queue.swept_to[CANCELLED] >> ID_BITS == rows[2].ready_at
    assert overdue_lanes(shard) == []
    shard.now += 1000 * SECOND
    assert delete_expired(shard, queue, CANCELLED, rows[2:], limit=10) == 1
    assert (queue.swept_to[CANCELLED], queue.counts[CANCELLED]) == (END, 0)
