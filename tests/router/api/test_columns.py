"""Reading alike items as columns must never mistake a request that has an odd one."""

import pytest

from shardq.v1.task_pb2 import NewTask, Settlement
from shardq.v1.task_service_pb2 import EnqueueRequest, PullRequest, SettleRequest
from shardq_cluster.format.times import micros
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_router.requests.batches import batch_of
from shardq_router.requests.columns import bare_completions, bulk_tasks
from tests.support.stubs import fails_with, seconds

ODDITIES = [
    {"queue": "other"},
    {"queue": ""},
    {"key": ""},
    {"payload": b""},
    {"group": "g"},
    {"priority": 1},
    {"max_attempts": 0},
    {"delay": seconds(0)},
    {"due_time": {"seconds": 5}},
    {"on_conflict": "ON_CONFLICT_REPLACE"},
]


def five_tasks(queue, odd_at=None, /, **oddity):
    plain = [{"queue": queue, "key": f"k{n}", "payload": b"p%d" % n} for n in range(5)]
    return [NewTask(**fields | (oddity if n == odd_at else {})) for n, fields in enumerate(plain)]


def test_alike_tasks_are_read_as_columns():
    terms, payloads, keys, *_ = bulk_tasks(EnqueueRequest(tasks=five_tasks("q")))
    assert terms == NewTask(queue="q")
    assert (keys[::4], payloads[::4]) == ([b"k0", b"k4"], [b"p0", b"p4"])


@pytest.mark.parametrize("when", ["delay", "due_time"])
def test_tasks_keep_headers_and_times_of_their_own(api, queue, when):
    tasks, start = five_tasks(queue), 4_000_000_000 if when == "due_time" else 1000
    for number, task in enumerate(tasks):
        task.headers.update({f"h{each}": "é" * number for each in range(number)})
        getattr(task, when).FromNanoseconds((start + number) * 10**9 + number * 1001)
    assert (
        batch_of(EnqueueRequest(tasks=tasks), MaxPayloads([{}])).request_for([0, 1]).enqueue.times
    )
    for outcome in ("CREATED", "REPLACED"):
        assert all(outcome in str(result) for result in api.enqueue_all(tasks))
        for task in tasks:
            stored = api.get(queue, task.key)
            since = micros(stored.create_time) if when == "delay" else 0
            assert micros(stored.due_time) - since == micros(getattr(task, when))
            assert stored.headers == task.headers
            task.on_conflict = "ON_CONFLICT_REPLACE"
            task.headers["again"] = task.key


@pytest.mark.parametrize(
    "delay", [{"seconds": 1, "nanos": -1}, {"nanos": 10**9}, {"seconds": 315_000_000_000}]
)
def test_an_invalid_time_among_others_is_named(api, queue, delay):
    tasks = five_tasks(queue, 2, delay=delay)
    for task in tasks:
        task.delay.SetInParent()
    with fails_with("INVALID_ARGUMENT", "tasks[2]"):
        api.enqueue_all(tasks)


def test_the_keys_of_alike_tasks_count_towards_their_size():
    tasks = [NewTask(queue="q", key=letter * 500, payload=b"p") for letter in "abcde"]
    assert min(batch_of(EnqueueRequest(tasks=tasks), MaxPayloads([{}])).sizes) > 500


@pytest.mark.parametrize("oddity", ODDITIES, ids=str)
def test_one_odd_task_anywhere_rules_columns_out(oddity):
    for index in range(5):
        assert not bulk_tasks(EnqueueRequest(tasks=five_tasks("q", index, **oddity)))


@pytest.mark.parametrize("kind", [SettleRequest, PullRequest])
def test_only_bare_completions_are_read_as_columns(kind):
    bare = [Settlement(lease_token=token, complete={}) for token in "ab"]
    assert bare_completions(kind(settlements=bare)) == ["a", "b"]
    for odd in [
        Settlement(lease_token="c"),
        Settlement(complete={}),
        Settlement(lease_token="c", release={}),
        Settlement(lease_token="c", complete={"result": b"r"}),
    ]:
        assert bare_completions(kind(settlements=[bare[0], odd, bare[1]])) is None


@pytest.mark.parametrize(
    "fault",
    [
        {"key": "a\0b"},
        {"key": "k" * 513},
        {"payload": bytes((1 << 20) + 1)},
        {"headers": {"a": "b" * (16 << 10)}},
    ],
)
def test_an_invalid_task_among_alike_ones_is_named(api, queue, fault):
    tasks = five_tasks(queue, 2, **fault)
    with fails_with("INVALID_ARGUMENT", "tasks[2]"):
        api.enqueue_all(tasks)
    assert not api.list_tasks(queue=queue)
    results = api.enqueue_all(tasks, allow_partial=True)
    assert [bool(result.error) for result in results] == [False, False, True, False, False]
