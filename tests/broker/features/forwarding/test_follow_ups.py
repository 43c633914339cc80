from shardq.v1.task_pb2 import SETTLE_OUTCOME_REJECTED, NewTask
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import identity_in, slot_for
from shardq_cluster.format.records import RECEIPTS
from shardq_cluster.v1.link_pb2 import Deliver, Request
from shardq_cluster.v1.records_pb2 import Parcel
from tests.support.stubs import Drain, seconds, settlement
from tests.support.waiting import eventually


def test_follow_ups_reach_any_shard_in_order_and_ignore_the_quota(api, queue):
    target = f"{queue}.next"
    api.configure(target, max_pending=1)
    api.enqueue(queue, "k")
    keys = [f"k{number}" for number in range(20)]
    grouped = [NewTask(queue=target, key=key, group="g") for key in keys]
    task = api.pull_one(queue)
    for _ in range(2):
        assert api.settle(task, follow_ups=grouped + [NewTask(queue=target)] * 30) == "APPLIED"
    eventually(lambda: api.stats(target).pending == 50)
    with Drain(api, target) as drain:
        eventually(lambda: len(drain.seen) == 50)
    assert [task.key for _, task in drain.seen if task.group] == keys


def test_follow_ups_need_an_applied_completion(api, queue):
    target = f"{queue}.next"
    api.fill(queue, 2)
    task, witness = api.pull_exactly(queue, 2)
    [result] = api.settle_all([settlement(task, follow_ups=[NewTask(queue=target), NewTask()])])
    assert (result.outcome, "follow_ups[1]" in result.error) == (SETTLE_OUTCOME_REJECTED, True)
    api.cancel(queue, task.key)
    assert api.settle(task, follow_ups=[NewTask(queue=target, key="dropped")]) == "CANCELLED"
    api.settle(witness, follow_ups=[NewTask(queue=target, key="kept")])
    assert [task.key for task in api.pull(target, 10, wait=30)] == ["kept"]


def test_a_parcel_that_is_sent_twice_applies_once(shard):
    shard.configure("q", retention=seconds(0))
    parcel = Parcel(tasks=[NewTask(queue="q", key="k")]).SerializeToString()
    request = Request(
        subjects=[identity_in(slot_for("k"), RECEIPTS, "", "7")],
        deliver=Deliver(parcel_ids=[4096], parcels=[parcel]),
    )
    shard.turn(request)
    [task] = shard.take(queue="q")
    shard.settle(task)
    shard.advance(400 * 86_400)
    shard.restart()
    shard.turn(request)
    assert not shard.take(queue="q")


def test_follow_ups_wait_for_a_shard_that_is_down(make_cluster, queue):
    cluster = make_cluster(shards=2)
    api, owners = cluster.api, wanted_owners({"a": 1, "b": 1})
    keys = [f"k{number}" for number in range(40)]
    on_a = [key for key in keys if owners[slot_for(key)] == "a"]
    api.enqueue(f"{queue}.first", on_a[0])
    task = api.pull_one(f"{queue}.first")
    cluster.brokers["b"].kill()
    assert api.settle(task, follow_ups=[NewTask(queue=queue, key=key) for key in keys]) == "APPLIED"
    eventually(lambda: len(api.list_tasks(queue=queue)) == len(on_a))
    for broker in cluster.brokers.values():
        broker.restart()
    cluster.wait_until_ready()
    assert sorted(task.key for task in api.pull_exactly(queue, 40)) == sorted(keys)
