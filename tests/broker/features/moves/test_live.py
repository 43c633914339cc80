import pytest

from shardq.v1.task_service_pb2 import AwaitRequest, CallRequest
from tests.broker.features.moves import journey
from tests.support.stubs import TIMEOUT, seconds


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_growing_and_shrinking_under_load_loses_nothing(make_cluster):
    cluster = journey.start_with_an_old_router(make_cluster(start=False))
    api = cluster.api
    # WorkingSet in every state, all of which must outlive both of the first shards.
    api.configure("states", max_attempts=7, retention=seconds(9999))
    api.fill("states", 60)
    pulled = api.pull_exactly("states", 60, lease=seconds(3600))
    leased = pulled[:20]
    api.complete_all(pulled[20:40])
    for task in pulled[40:]:
        api.settle(task, "fail", error="broken", permanent=True)
    api.fill("ordered", 3, group="account")
    before = api.list_tasks(queue="states")
    awaited = api.tasks.Await.future(AwaitRequest(queue="states", key=leased[0].key))
    called = api.tasks.Call.future(CallRequest(task={"queue": "calls", "key": "k"}))
    answering = api.pull_one("calls", lease=seconds(3600))

    journey.travel(cluster, 4000)

    api.settle(answering, result=b"answer")
    assert called.result(TIMEOUT).task.result == b"answer"
    assert api.list_tasks(queue="states") == before
    cluster.through(1).complete_all(leased)
    assert awaited.result(TIMEOUT).task.id == leased[0].id
    stats = api.stats("states")
    assert (stats.pending, stats.leased, stats.done, stats.dead) == (0, 0, 40, 20)
    assert api.configure("states", paused=True).max_attempts == 7
    api.enqueue("ordered", "last", group="account")
    for key in "k0", "k1", "k2", "last":
        [task] = api.pull("ordered", 5, wait=TIMEOUT / 2)
        assert (task.key, api.settle(task)) == (key, "APPLIED")

    # Slots have moved since the founding, and a repeated init must not hand them out again.
    owners = journey.placement(cluster)
    assert "already founded" in cluster.init()
    assert journey.placement(cluster) == owners

    # A name can be used again with an empty database, whatever old records say of it.
    journey.stored(cluster, "a", f"DROP SCHEMA shardq_{cluster.name}_a CASCADE")
    broker = cluster.add_shard("a")
    cluster.set_weights(a=0.05)
    assert "it joins when its broker starts" in cluster.init()
    broker.start()
    cluster.wait_until_ready()
    assert api.shard("a").slots and api.stats("future").pending == 4000
