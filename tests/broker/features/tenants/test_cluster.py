"""Tenants through three shards and two routers."""

from bisect import bisect_left
from collections import Counter

import pytest

from shardq.v1.task_pb2 import NewTask
from shardq_cluster.format.records import LEDGERS
from tests.support.postgres import query
from tests.support.stubs import fails_with, seconds
from tests.support.waiting import eventually


def tenants_of(api, queue, **fields):
    return api.call("ListTenants", queue=queue, **fields)


@pytest.mark.parametrize("batch", [1, 100])
def test_an_old_flood_on_every_shard_holds_up_nobody(api, queue, batch):
    api.fill(queue, 1500, tenant="flood")
    api.fill(queue, 10, prefix="few", tenant="few")
    taken = []
    while len(taken) < 100:
        taken += api.pull(queue, min(batch, 100 - len(taken)))
    assert Counter(task.tenant for task in taken) == {"few": 10, "flood": 90}


def test_weights_hold_over_the_cluster(api, queue):
    api.call("UpdateTenant", queue=queue, tenant="large", limits={"weight": 3})
    api.enqueue_all(
        [NewTask(queue=queue, key=f"{n}", tenant=("large", "small")[n % 2]) for n in range(1600)]
    )
    got = Counter(task.tenant for _ in range(20) for task in api.pull(queue, 20))
    assert abs(got["large"] / got.total() - 0.75) < 0.05


def test_max_leased_is_reached_and_never_passed_and_leaves_no_ledger(cluster, postgres, api, queue):
    api.configure(queue, per_tenant={"max_leased": 2})
    api.enqueue_all([NewTask(queue=queue, key=f"{n}", tenant=f"t{n % 10}") for n in range(60)])
    api.fill(queue, 5, prefix="free")
    api.complete_all([task for task in api.pull_exactly(queue, 25) if not task.tenant])
    assert api.pull(queue, 100, wait=0.3) == []
    listed = tenants_of(api, queue).tenants
    assert {(it.leased, it.due, *it.blocked_by) for it in listed} == {(2, 4, "max_leased")}
    api.call("UpdateTenant", queue=queue, tenant="t0", limits={"max_leased": 5})
    assert [task.tenant for task in api.pull_exactly(queue, 3)] == ["t0"] * 3
    api.call("DeleteTasks", filter={"queue": queue})

    def ledgers():
        count = (
            "SELECT count(*) FROM shardq_{}_{}.tasks WHERE queue = '{}' AND identity LIKE '%{}/%'"
        )
        return sum(
            query(postgres, count.format(cluster.name, it, LEDGERS, queue))[0][0] for it in "abc"
        )

    assert ledgers()
    eventually(lambda: not ledgers())


def test_one_lease_reaches_every_shard_in_turn(api, queue):
    api.configure(queue, per_tenant={"max_leased": 1})
    api.fill(queue, 12, tenant="t")
    for _ in range(12):
        [task] = api.pull(queue, 5, wait=20)
        api.settle(task)


def test_a_rate_binds_only_its_tenant(api, queue):
    api.call("UpdateTenant", queue=queue, tenant="hourly", limits={"rate_limit": 1 / 3600})
    api.call("UpdateTenant", queue=queue, tenant="paced", limits={"rate_limit": 5})
    for tenant in ("hourly", "paced", "free"):
        api.fill(queue, 12, prefix=tenant, tenant=tenant)
    got, paced = Counter(), []
    while got["paced"] < 12:
        for task in api.pull(queue, 100, wait=20):
            got[task.tenant] += 1
            if task.tenant == "paced":
                paced.append(task.lease_expire_time.ToMicroseconds())
    assert got == {"hourly": 1, "paced": 12, "free": 12}
    assert (
        max(bisect_left(sorted(paced), at + 10**6) - n for n, at in enumerate(sorted(paced))) <= 5
    )
    assert tenants_of(api, queue, tenant="hourly").tenants[0].blocked_by == ["rate_limit"]


def test_tenants_are_listed_by_due_tasks_and_acted_on_by_filter(api, queue):
    for count, tenant in enumerate(["a", "😀", "c"], 1):
        api.fill(queue, count, prefix=tenant, tenant=tenant)
    api.enqueue(queue, "later", tenant="a", delay=seconds(600))
    api.enqueue(queue, "nobody's")
    api.call("UpdateTenant", queue=queue, tenant="idle", limits={"paused": True})
    first = tenants_of(api, queue, page_size=2)
    listed = [*first.tenants, *tenants_of(api, queue, page_token=first.next_page_token).tenants]
    assert [(it.name, it.due, it.pending, *it.blocked_by) for it in listed] == [
        ("c", 3, 3),
        ("😀", 2, 2),
        ("a", 1, 2),
        ("idle", 0, 0, "paused"),
    ]
    for tenant, count in [("a", 2), ("", 1), (None, 8)]:
        assert len(api.call("ListTasks", filter={"queue": queue, "tenant": tenant}).tasks) == count
    api.call("DeleteTasks", filter={"tenant": "😀", "queue": queue})
    eventually(lambda: api.stats(queue).pending == 6)


def test_the_tenant_passes_through_everything_that_makes_tasks(api, queue):
    api.configure(queue, topics=[queue])
    task = {"queue": queue, "tenant": "t"}
    api.publish(queue, NewTask(tenant="t", group="g"))
    api.settle(api.pull_one(queue), follow_ups=[task])
    api.chain("Start", queue, steps=[{"queue": queue}], tenant="t")
    api.call("PutSchedule", schedule={"name": queue, "every": seconds(0.1), "task": task})
    assert [each.tenant for each in api.pull_exactly(queue, 3)] == ["t"] * 3
    api.call("DeleteSchedule", name=queue)


@pytest.mark.parametrize("tenant", ["x" * 129, "a\0b"])
def test_a_bad_name_is_refused_and_nothing_is_written(api, queue, tenant):
    with fails_with("INVALID_ARGUMENT", "tasks[4]", "tenant"):
        api.enqueue_all(
            [NewTask(queue=queue, key=f"{n}", tenant=tenant if n == 4 else "t") for n in range(6)]
        )
    with fails_with("INVALID_ARGUMENT", "tenant"):
        api.call("UpdateTenant", queue=queue, tenant=tenant)
    with fails_with("NOT_FOUND"):
        api.stats(queue)


@pytest.mark.parametrize(
    "limits", [{"weight": 0}, {"rate_limit": float("nan")}, {"max_leased": -1}]
)
def test_a_bad_limit_is_refused_and_nothing_is_written(api, queue, limits):
    with fails_with("INVALID_ARGUMENT", f"limits.{next(iter(limits))}"):
        api.call("UpdateTenant", queue=queue, tenant="t", limits=limits)
    with fails_with("INVALID_ARGUMENT", f"per_tenant.{next(iter(limits))}"):
        api.configure(queue, per_tenant=limits)
    with fails_with("NOT_FOUND"):
        api.stats(queue)
