"""Filters that name one task, or one chain's id."""

from shardq.v1.chain_service_pb2 import ListChainsRequest
from shardq.v1.task_pb2 import TASK_STATE_DONE, TASK_STATE_PENDING


def test_a_key_with_its_group_is_listed_once_in_each_queue_and_by_its_state(api, queue):
    first, second = f"{queue}.a", f"{queue}.b"
    api.enqueue(first, queue)
    api.settle(api.pull_one(first))
    api.enqueue(first, queue, group="g")
    api.enqueue(first, f"{queue}-longer")
    api.enqueue(second, queue, payload=b"left out")

    def listed(**wanted):
        found = api.list_tasks(page_size=1, key=queue, **wanted)
        assert not any(task.payload for task in found)
        return [(task.queue, task.group) for task in found]

    assert listed(group="") == [(first, ""), (second, "")]
    assert listed(group="g") == [(first, "g")]
    assert listed(group="", state=TASK_STATE_DONE) == [(first, "")]
    assert listed(group="", state=TASK_STATE_PENDING) == [(second, "")]


def test_a_chains_id_matches_only_whole(api, queue):
    for chain_id, resource in (queue, ""), (queue, queue), (f"{queue}0", queue), (f"0{queue}", ""):
        api.chain("Start", chain_id, resource=resource, steps=[{"queue": queue}])
    found = api.chains.ListChains(ListChainsRequest(filter={"id": queue}), timeout=60).chains
    assert sorted((chain.id, chain.resource) for chain in found) == [(queue, ""), (queue, queue)]
