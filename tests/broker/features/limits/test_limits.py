"""Allowance over the whole cluster, through real shards. test_lending.py has their arithmetic."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from tests.support.stubs import Drain, fails_with, seconds, settlement
from tests.support.waiting import eventually


def granted_at(task, lease=30):
    return task.lease_expire_time.ToMicroseconds() / 1e6 - lease


def most_in_a_second(drains):
    times = sorted(granted_at(task) for drain in drains for _, task in drain.seen)
    return max(sum(start <= time < start + 1 for time in times) for start in times)


def test_a_rate_limit_holds_across_shards_and_routers(cluster, queue):
    cluster.api.configure(queue, rate_limit=50)
    cluster.api.fill(queue, 1000)
    with Drain(cluster.through(0), queue) as first, Drain(cluster.through(1), queue) as second:
        eventually(lambda: len(first.seen) + len(second.seen) >= 120)
        eventually(lambda: "rate_limit" in cluster.api.stats(queue).blocked_by)
    assert most_in_a_second([first, second]) <= 50


def test_burst_goes_out_on_top_of_the_rate(api, queue):
    api.configure(queue, rate_limit=0.001, burst=10)
    api.fill(queue, 100)
    with Drain(api, queue) as drain:
        eventually(lambda: len(drain.seen) >= 11)
        api.configure(queue, paused=True)
    assert api.stats(queue).pending == 89


def test_a_limited_queue_does_not_hold_up_another(api, queue):
    slow, free = f"{queue}.slow", f"{queue}.free"
    api.configure(slow, rate_limit=1)
    api.fill(slow, 10_000)
    api.fill(free, 100)
    with Drain(api, [slow, free], window=5) as drain:
        eventually(lambda: api.stats(free).done == 100 and api.stats(slow).done >= 2)
    drain.seen = [(at, task) for at, task in drain.seen if task.queue == slow]
    assert most_in_a_second([drain]) == 1


def test_max_leased_is_exact_and_reaches_every_shard(cluster, queue):
    api = cluster.api
    api.configure(queue, max_leased=3)
    keys = api.fill(queue, 30)
    with cluster.through(1).subscribe(queue, 100) as subscription:
        seen = []
        for _ in range(10):
            held = subscription.take(3)
            assert (api.stats(queue).leased, subscription.received.qsize()) == (3, 0)
            seen += [task.key for task in held]
            if len(seen) == 3:
                assert "max_leased" in api.stats(queue).blocked_by
            api.complete_all(held)
    assert sorted(seen) == sorted(keys)


def test_a_new_max_leased_counts_the_leases_already_open(api, queue):
    api.fill(queue, 30)
    held = api.pull_exactly(queue, 5)
    api.configure(queue, max_leased=6)
    held += api.pull_exactly(queue, 1)
    assert api.pull(queue, 10, wait=0.5) == []
    api.configure(queue, max_leased=0)
    assert len(api.pull_exactly(queue, 24)) == 24


@pytest.mark.slow
def test_max_leased_survives_a_failover_and_a_move(make_cluster, queue):
    cluster = make_cluster(shards=2)
    api = cluster.api
    api.configure(queue, max_leased=1)
    api.fill(queue, 20)
    held = api.pull_one(queue, lease=seconds(600))
    for broker in cluster.brokers.values():
        broker.restart()
    cluster.wait_until_ready()
    assert api.pull(queue, wait=0.5) == []
    owner = wanted_owners({"a": 1, "b": 1})[slot_for(held.key)]
    with api.subscribe(queue, 10) as subscription:
        cluster.set_weights(**{owner: 0})
        eventually(lambda: api.shard(owner).removable, 90)
        assert subscription.received.empty()
        assert api.settle(held) == "APPLIED"
        subscription.take(1)
        assert api.stats(queue).leased == 1


def test_max_pending_is_exact_and_frees_up(api, queue):
    api.configure(queue, max_pending=50)
    api.fill(queue, 50)
    with fails_with("RESOURCE_EXHAUSTED", "max_pending"):
        api.enqueue(queue, "over")
    assert api.enqueue(queue, "k1").outcome == 2
    assert "max_pending" in api.stats(queue).blocked_by
    api.complete_all(api.pull_exactly(queue, 10))
    more = [pb.NewTask(queue=queue, key=f"more{number}") for number in range(30)]
    eventually(lambda: api.enqueue_all(more, allow_partial=True) and api.stats(queue).pending >= 50)
    assert api.stats(queue).pending == 50


def test_the_breaker_opens_probes_for_free_and_closes(api, queue):
    breaker = {"min_attempts": 10, "open_for": seconds(0.2), "ramp": seconds(0.5)}
    api.configure(queue, breaker=breaker, min_backoff=seconds(3600))
    api.fill(queue, 2000)
    healthy = False

    def handle(task):
        return settlement(task) if healthy else settlement(task, "fail", error="down")

    with Drain(api, queue, window=1, handle=handle):
        eventually(lambda: "breaker" in api.stats(queue).blocked_by)
        eventually(
            lambda: any(not task.attempt for task in api.list_tasks(queue=queue, error_text="down"))
        )
        assert api.stats(queue).due > 1000
        healthy = True
        eventually(lambda: api.stats(queue).done > 50 and not api.stats(queue).blocked_by)


def test_a_probe_is_no_last_attempt(api, queue):
    api.configure(queue, breaker={"min_attempts": 10, "open_for": seconds(0.2)}, max_attempts=1)
    api.fill(queue, 2000)
    marks = {}

    def handle(task):
        marks.setdefault(task.last_attempt, task.key)
        return settlement(task, "fail", error="down", retry_delay=seconds(3600))

    with Drain(api, queue, window=1, handle=handle):
        eventually(lambda: len(marks) == 2 and api.get(queue, marks[False]).last_error)
    assert api.get(queue, marks[True]).state == pb.TASK_STATE_DEAD
    assert api.get(queue, marks[False]).state == pb.TASK_STATE_PENDING


def test_bad_limits_are_refused(api, queue):
    for settings, word in [
        ({"rate_limit": float("nan")}, "rate_limit"),
        ({"max_leased": -1}, "max_leased"),
        ({"breaker": {"failure_ratio": 2}}, "failure_ratio"),
        ({"topics": ["a b"]}, "topics"),
    ]:
        with fails_with("INVALID_ARGUMENT", word):
            api.configure(queue, **settings)
