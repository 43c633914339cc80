"""Enqueue and EnqueueStream."""

import grpc
import pytest

from shardq.v1 import task_pb2 as pb
from shardq.v1 import task_service_pb2 as service
from tests.support.stubs import TIMEOUT, fails_with, seconds

CREATED, DUPLICATE = service.ENQUEUE_OUTCOME_CREATED, service.ENQUEUE_OUTCOME_DUPLICATE
REPLACED, REJECTED = service.ENQUEUE_OUTCOME_REPLACED, service.ENQUEUE_OUTCOME_REJECTED


def stream(api, *batches, **fields):
    requests = [service.EnqueueStreamRequest(tasks=tasks, **fields) for tasks in batches]
    return api.tasks.EnqueueStream(iter(requests), timeout=TIMEOUT)


def test_results_are_in_request_order_across_shards(cluster, queue):
    tasks = [pb.NewTask(queue=queue, key=f"k{number}") for number in range(10_000)]
    cluster.through(1).enqueue_all(tasks[::3])
    outcomes = [result.outcome for result in cluster.api.enqueue_all(tasks)]
    assert outcomes == [CREATED if number % 3 else DUPLICATE for number in range(10_000)]


def test_a_duplicate_reports_the_state_of_the_task_that_exists(api, queue):
    states = [api.enqueue(queue, "k").state]
    task = api.pull_one(queue)
    states.append(api.enqueue(queue, "k").state)
    api.settle(task)
    states.append(api.enqueue(queue, "k").state)
    assert states == [pb.TASK_STATE_PENDING, pb.TASK_STATE_LEASED, pb.TASK_STATE_DONE]


def test_only_an_empty_key_gets_a_generated_one(api, queue):
    tasks = [
        pb.NewTask(queue=queue, key=key, payload=b"%d" % n) for n, key in enumerate(["", "k", ""])
    ]
    first, named, last = api.enqueue_all(tasks)
    assert named.key == ""
    assert [api.get(queue, result.key).payload for result in (first, last)] == [b"0", b"2"]


def test_an_empty_request_is_answered(api):
    assert not api.enqueue_all([])
    assert not api.settle_all([])


def test_a_repeated_key_applies_in_turn_in_a_batch_that_is_sent_in_parts(api, queue):
    tasks = [
        pb.NewTask(queue=queue, key="k", payload=b"%d" % number, on_conflict=pb.ON_CONFLICT_REPLACE)
        for number in range(4500)
    ]
    assert [result.outcome for result in api.enqueue_all(tasks)] == [CREATED] + [REPLACED] * 4499
    assert api.get(queue, "k").payload == b"4499"


def test_one_invalid_task_fails_the_call_before_anything_is_written(api, queue):
    tasks = [pb.NewTask(queue=queue, key=f"k{number}") for number in range(20)]
    tasks[17].priority = 10
    with fails_with("INVALID_ARGUMENT", "tasks[17]", "priority"):
        api.enqueue_all(tasks)
    with fails_with("NOT_FOUND"):
        api.stats(queue)


def test_allow_partial_rejects_only_the_invalid_tasks(api, queue):
    tasks = [pb.NewTask(queue=name) for name in ["", queue, "a b", "a b", queue, ""]]
    results = api.enqueue_all(tasks, allow_partial=True)
    for task, result in zip(tasks, results, strict=True):
        if task.queue == queue:
            assert (result.outcome, api.get(queue, result.key).key) == (CREATED, result.key)
        else:
            assert (result.outcome, result.key, result.retryable) == (REJECTED, "", False)
            assert "queue" in result.error


def test_a_stream_answers_each_request_in_order(api, queue):
    sizes = [300, 0, 1, 40] * 10
    batches = [[pb.NewTask(queue=queue)] * size for size in sizes]
    assert [len(response.results) for response in stream(api, *batches)] == sizes
    assert api.stats(queue).pending == sum(sizes)


def test_a_stream_keeps_the_order_of_one_key_and_of_one_group(api, queue):
    filler = [pb.NewTask(queue=queue, delay=seconds(3600))] * 2500
    batches = [
        [
            *(filler if number % 10 == 0 else []),
            pb.NewTask(queue=f"{queue}.group", group="g", key=str(number)),
            pb.NewTask(
                queue=queue, key="k", payload=b"%d" % number, on_conflict=pb.ON_CONFLICT_REPLACE
            ),
        ]
        for number in range(20)
    ]
    assert len(list(stream(api, *batches))) == 20
    assert api.get(queue, "k").payload == b"19"
    for number in range(20):
        task = api.pull_one(f"{queue}.group")
        assert (task.key, api.settle(task)) == (str(number), "APPLIED")


def test_a_bad_request_ends_the_stream_after_the_answers_before_it(api, queue):
    good, bad = [pb.NewTask(queue=queue)], [pb.NewTask(queue="")]
    responses = stream(api, good, good, bad, good)
    assert [next(responses).results[0].outcome for _ in range(2)] == [CREATED, CREATED]
    with pytest.raises(grpc.RpcError) as raised:
        next(responses)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert api.stats(queue).pending == 2
    lenient = stream(api, bad, good, allow_partial=True)
    assert [response.results[0].outcome for response in lenient] == [REJECTED, CREATED]
