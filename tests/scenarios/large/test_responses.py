"""Only a large task makes a response pass 4 MiB, and it takes no other task along."""

from contextlib import closing

import pytest

from shardq.limits import LARGEST_RESPONSE_BYTES
from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import CallRequest, PullRequest, SubscribeRequest
from tests.scenarios.large.conftest import LARGE, MIB
from tests.support.stubs import TIMEOUT, Stubs, fails_with, seconds, settlement
from tests.support.waiting import eventually


def _pulled(api, queue):
    while True:
        yield api.pull(queue, 100, wait=1)


def _subscribed(api, queue):
    call = api.tasks.Subscribe(SubscribeRequest(queues=[queue], max_in_flight=100), timeout=TIMEOUT)
    try:
        yield from (response.tasks for response in call)
    finally:
        call.cancel()


def _listed(api, queue):
    token = ""
    while True:
        page = api.call(
            "ListTasks", filter={"queue": queue}, include_payloads=True, page_token=token
        )
        token = page.next_page_token
        yield page.tasks


@pytest.mark.parametrize(
    ("read", "tenant"), [(_pulled, ""), (_pulled, "acme"), (_subscribed, ""), (_listed, "")]
)
def test_a_large_task_comes_alone(roomy, large_queue, read, tenant):
    sent = {str(number): LARGE if number % 4 == 2 else b"small" for number in range(9)}
    roomy.enqueue_all(
        [NewTask(queue=large_queue, key=key, payload=it, tenant=tenant) for key, it in sent.items()]
    )
    received = {}
    with closing(read(roomy, large_queue)) as responses:
        while len(received) < len(sent):
            tasks = next(responses)
            assert len(tasks) == 1 or all(task.payload == b"small" for task in tasks)
            received |= {task.key: task.payload for task in tasks}
    assert received.items() ^ sent.items() == set()


def test_a_pull_that_settles_gets_it_too(roomy, large_queue):
    roomy.enqueue(large_queue)
    settlements = [settlement(roomy.pull_one(large_queue))]
    roomy.enqueue(large_queue, payload=LARGE)
    request = PullRequest(queues=[large_queue], settlements=settlements, wait=seconds(TIMEOUT))
    [response] = roomy.tasks.Pull(iter([request]), timeout=TIMEOUT)
    assert (len(response.settled), len(response.tasks)) == (1, 1)


def test_a_client_with_the_default_limit_can_list_it_and_learn_why_it_died(api, large_queue):
    api.enqueue(large_queue, "k", payload=LARGE, max_attempts=1, headers={"a": "b"})
    with fails_with("RESOURCE_EXHAUSTED"):
        api.pull(large_queue, wait=TIMEOUT, lease=seconds(3))
    [dead] = eventually(lambda: api.list_tasks(queue=large_queue, state="TASK_STATE_DEAD"))
    assert "4 MiB that a gRPC client receives by default" in dead.last_error


def test_large_calls_that_wait_keep_no_others_out(roomy, large_queue):
    # One group is on one shard, and so on one link.
    tasks = [NewTask(queue=large_queue, group="g", payload=bytes(2 * MIB)) for _ in range(3)]
    calls = [roomy.tasks.Call.future(CallRequest(task=task), timeout=TIMEOUT) for task in tasks]
    eventually(lambda: len(roomy.list_tasks(queue=large_queue)) == 3)
    for _ in calls:
        roomy.settle(roomy.pull_one(large_queue), result=b"done")
    assert [call.result().task.result for call in calls] == [b"done"] * 3


@pytest.mark.slow
def test_a_subscriber_that_does_not_read_is_leased_few(roomy, large_queue):
    for _ in range(12):
        roomy.enqueue(large_queue, payload=bytes(16 * MIB))
    call = roomy.tasks.Subscribe(SubscribeRequest(queues=[large_queue], max_in_flight=100))
    eventually(lambda: roomy.stats(large_queue).leased)
    # Two that the router holds, and two in the buffers of gRPC.
    for _ in range(8):
        assert roomy.settle(roomy.pull_one(large_queue)) == "APPLIED"
    call.cancel()


@pytest.mark.slow
def test_the_largest_rows_move_with_their_slots(make_cluster, queue):
    cluster, largest = make_cluster(), (4 * LARGE)[: 16 * MIB]
    with closing(Stubs(cluster.target, LARGEST_RESPONSE_BYTES)) as api:
        api.configure(queue, max_payload=16 * MIB)
        api.enqueue(queue, "done", group="g", payload=largest)
        api.settle(api.pull_one(queue), result=largest[::-1])
        api.enqueue(queue, "leased", group="g", payload=LARGE)
        held = api.pull_one(queue, lease=seconds(600))
        owner = max("ab", key=lambda name: api.shard(name).tasks)
        cluster.set_weights(**{owner: 0})
        eventually(lambda: api.shard(owner).removable, 120)
        done = api.get(queue, "done", group="g")
        assert (done.payload == largest, done.result == largest[::-1]) == (True, True)
        assert api.settle(held, result=LARGE) == "APPLIED"
        for broker in cluster.brokers.values():
            broker.kill()
        # The limit is unknown now, which is no reason to refuse for good.
        eventually(lambda: not api.shard("a").serving and not api.shard("b").serving)
        with fails_with("UNAVAILABLE"):
            api.enqueue(queue, payload=LARGE)
