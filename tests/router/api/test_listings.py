"""ListTasks."""

import secrets

import pytest

from shardq.v1 import task_pb2 as pb
from tests.support.stubs import fails_with, seconds

FAR = 4_000_000_000


@pytest.fixture(scope="module")
def varied(cluster):
    """A queue with a task in each state, each named for it, and some that are due far off."""
    api, queue = cluster.api, f"q{secrets.token_hex(6)}"
    for key, action, fields in [
        ("leased", "extend", {"lease": seconds(3600)}),
        ("cancelled while leased", "extend", {"lease": seconds(3600)}),
        ("parked", "park", {}),
        ("done", "complete", {"result": b"result"}),
        ("dead", "fail", {"permanent": True, "error": "card 100% declined"}),
    ]:
        api.enqueue(queue, key, payload=b"payload", headers={"shop": "north", "of": key})
        api.settle(api.pull_one(queue), action, **fields)
    api.enqueue(queue, "cancelled", headers={"note": "declined"}, payload=b"x" * 5000)
    api.cancel(queue, "cancelled")
    api.cancel(queue, "cancelled while leased")
    for offset, (group, key) in enumerate([("", "a%"), ("", "ab"), ("a%", "x"), ("a%", "y")]):
        api.enqueue(queue, key, group=group, due_time={"seconds": FAR + offset})
    return queue


@pytest.mark.parametrize(
    ("wanted", "keys"),
    [
        ({"state": pb.TASK_STATE_PENDING}, ["a%", "ab", "x", "y"]),
        ({"state": pb.TASK_STATE_LEASED}, ["leased"]),
        ({"state": pb.TASK_STATE_PARKED}, ["parked"]),
        ({"state": pb.TASK_STATE_DONE}, ["done"]),
        ({"state": pb.TASK_STATE_DEAD}, ["dead"]),
        ({"state": pb.TASK_STATE_CANCELLED}, ["cancelled while leased", "cancelled"]),
        ({"key_prefix": "a%"}, ["a%"]),
        ({"key": "cancelled"}, ["cancelled"]),
        ({"group": "a%"}, ["x", "y"]),
        ({"group": "a"}, []),
        ({"group": "", "state": pb.TASK_STATE_PENDING}, ["a%", "ab"]),
        ({"headers": {"shop": "north", "of": "done"}}, ["done"]),
        ({"headers": {"shop": "nor"}}, []),
        ({"headers": {"absent": ""}}, []),
        ({"error_text": "declined"}, ["dead"]),
        ({"error_text": "1_0"}, []),
        ({"start_time": {"seconds": FAR + 1}, "end_time": {"seconds": FAR + 3}}, ["ab", "x"]),
    ],
    ids=str,
)
def test_a_filter(api, varied, wanted, keys):
    assert [task.key for task in api.list_tasks(queue=varied, page_size=1, **wanted)] == keys


def test_a_listing_has_no_tokens_and_has_bodies_only_if_asked(api, varied):
    whole = api.list_tasks(queue=varied, include_payloads=True)
    assert whole == [api.get(varied, task.key, group=task.group) for task in whole]
    for task in whole:
        task.ClearField("payload")
        task.ClearField("result")
    assert api.list_tasks(queue=varied) == whole
    assert (len(whole), {task.lease_token for task in whole}) == (10, {""})


def test_pages_merge_the_shards_by_queue_then_priority_and_time(api, queue):
    tasks = [
        pb.NewTask(
            queue=f"{queue}.{name}",
            key=f"{queue}{priority}{offset}",
            priority=priority,
            due_time={"seconds": FAR + offset},
        )
        for name in "ab"
        for priority in (1, 0)
        for offset in range(25)
    ]
    api.enqueue_all(tasks[::-1])
    listed = api.list_tasks(key_prefix=queue, page_size=30)
    assert [(task.queue, task.key) for task in listed] == [(task.queue, task.key) for task in tasks]


def test_page_sizes_have_a_default_and_a_cap(api, queue):
    keys = api.fill(queue, 1100)
    for asked, most in [(0, 100), (5000, 1000)]:
        page = api.call("ListTasks", filter={"queue": queue}, page_size=asked)
        assert (len(page.tasks), bool(page.next_page_token)) == (most, True)
    assert sorted(task.key for task in api.list_tasks(queue=queue)) == sorted(keys)


def test_pages_of_large_tasks_fit_a_default_client(api, queue):
    keys = api.fill(queue, 14, payload=b"x" * 2**20)
    listed = api.list_tasks(queue=queue, include_payloads=True)
    assert sorted((task.key, len(task.payload)) for task in listed) == sorted(
        (k, 2**20) for k in keys
    )


@pytest.mark.parametrize(
    ("field", "request_fields"),
    [
        ("page_size", {"page_size": -1}),
        ("page_token", {"page_token": "nonsense"}),
        ("page_token", {"page_token": "é"}),
        ("filter.queue", {"filter": {"queue": "a b"}}),
        ("filter.state", {"filter": {"state": 99}}),
        ("filter.key_prefix", {"filter": {"key_prefix": "\0"}}),
        ("filter.end_time", {"filter": {"end_time": {"seconds": 2**62}}}),
    ],
)
def test_a_bad_request_is_refused_by_name(api, field, request_fields):
    with fails_with("INVALID_ARGUMENT", field):
        api.call("ListTasks", **request_fields)
