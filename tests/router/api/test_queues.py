"""UpdateQueue, GetQueue, ListQueues and GetCluster."""

import math
import time

import pytest

from shardq.v1.admin_service_pb2 import Queue
from tests.support.stubs import fails_with, seconds


def update(api, paths, **fields):
    return api.call("UpdateQueue", queue=Queue(**fields), update_mask={"paths": paths}).queue


def test_a_queue_exists_from_its_first_use_with_the_documented_defaults(api, queue):
    with fails_with("NOT_FOUND", queue):
        api.stats(queue)
    api.enqueue(queue)
    assert api.call("GetQueue", name=queue).queue == Queue(
        name=queue,
        max_attempts=25,
        min_backoff=seconds(1),
        max_backoff=seconds(3600),
        lease=seconds(30),
        retention=seconds(3600),
        paused=False,
        demote_after_attempts=3,
        demoted_share=0.1,
        max_payload=1 << 20,
    )


def test_without_a_mask_the_fields_that_are_set_change_even_to_zero(cluster, queue):
    cluster.api.configure(queue, lease=seconds(7), retention=seconds(60), paused=True)
    changed = cluster.through(1).configure(
        queue, max_attempts=0, retention=seconds(0), paused=False
    )
    assert (changed.lease.seconds, changed.retention.seconds) == (7, 0)
    assert (changed.max_attempts, changed.paused) == (0, False)
    assert cluster.api.call("GetQueue", name=queue).queue == changed


def test_a_mask_changes_only_what_it_names_and_resets_what_is_not_set(api, queue):
    defaults = api.configure(queue)
    api.configure(queue, max_attempts=2, lease=seconds(7), dead_retention=seconds(9))
    changed = update(api, ["max_attempts", "dead_retention"], name=queue, paused=True)
    assert (changed.max_attempts, changed.lease.seconds, changed.paused) == (25, 7, False)
    assert not changed.HasField("dead_retention")
    assert update(api, ["*"], name=queue) == defaults
    with fails_with("INVALID_ARGUMENT", "update_mask", "max_atempts"):
        update(api, ["max_atempts"], name=queue)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("max_attempts", -1),
        ("lease", seconds(0)),
        ("lease", seconds(86_401)),
        ("retention", seconds(-1)),
        ("dead_retention", {"seconds": 2**62}),
        ("min_backoff", seconds(61)),
        ("demote_after_attempts", -1),
        ("demoted_share", 1.1),
        ("demoted_share", math.nan),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_changes_nothing(api, queue, field, value):
    before = api.configure(queue, max_backoff=seconds(60))
    with fails_with("INVALID_ARGUMENT", field):
        api.configure(queue, paused=True, **{field: value})
    assert api.call("GetQueue", name=queue).queue == before


def test_settings_are_in_force_on_every_shard_when_the_call_returns(cluster, queue):
    api = cluster.api
    cluster.through(1).configure(queue, paused=True, lease=seconds(5000))
    api.fill(queue, 30)
    assert (api.pull(queue, 30), api.stats(queue).blocked_by) == ([], ["paused"])
    cluster.through(1).configure(queue, paused=False)
    tasks = api.pull_exactly(queue, 30)
    assert min(task.lease_expire_time.seconds for task in tasks) > time.time() + 4000


def test_stats_count_each_state_over_all_shards(api, queue):
    api.fill(queue, 15)
    tasks = iter(api.pull_exactly(queue, 15, lease=seconds(3600)))
    for action, fields, count in [
        ("park", {}, 2),
        ("complete", {}, 3),
        ("fail", {"permanent": True}, 4),
    ]:
        for _ in range(count):
            api.settle(next(tasks), action, **fields)
    api.fill(queue, 8, "later", delay=seconds(3600))
    api.cancel(queue, "later0")
    assert not api.stats(queue).HasField("oldest_due_age")
    began = time.time()
    api.fill(queue, 5, "due")
    stats = api.stats(queue)
    assert (stats.pending, stats.due, stats.leased, stats.parked) == (12, 5, 6, 2)
    assert (stats.done, stats.dead, stats.cancelled) == (3, 4, 1)
    assert 0 < stats.oldest_due_age.ToMicroseconds() / 1e6 <= time.time() - began
    assert not (stats.blocked_by or stats.unreachable_shards or stats.due_is_lower_bound)


def test_queues_are_listed_by_name_a_page_at_a_time(api, queue):
    names = [f"{queue}.{suffix}" for suffix in ["-", "1", "A", "Z", "_", "a", "a.b"]]
    for name in reversed(names):
        api.enqueue(name)
    pages, token = [], ""
    for _ in range(3):
        page = api.call("ListQueues", prefix=queue, page_size=3, page_token=token)
        pages.append([each.name for each in page.queues])
        assert {name: stats.pending for name, stats in page.stats.items()} == dict.fromkeys(
            pages[-1], 1
        )
        token = page.next_page_token
    assert (pages, token) == ([names[:3], names[3:6], names[6:]], "")


def test_the_brokers_own_records_are_not_listed(api, queue):
    api.configure(queue, max_attempts=1)
    assert not api.call("ListQueues", prefix="@").queues
    assert not api.list_tasks(key_prefix=queue)


def test_the_cluster_reports_its_shards(cluster, queue):
    cluster.api.fill(queue, 30)
    report = cluster.api.cluster()
    assert (report.name, report.balanced, report.problems) == (cluster.name, True, [])
    assert [shard.name for shard in report.shards] == ["a", "b", "c"]
    assert sum(shard.slots for shard in report.shards) == 4096
    assert sum(shard.tasks for shard in report.shards) >= 30
    for shard in report.shards:
        assert (shard.serving, shard.removable) == (True, False)
        assert (shard.node, shard.slots) == (
            cluster.brokers[shard.name].address,
            shard.wanted_slots,
        )
