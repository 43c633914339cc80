"""Each limit admits its last value, and refuses the next one by name."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq.v1.task_service_pb2 import PullRequest
from tests.support.stubs import TIMEOUT, fails_with, seconds, settlement

MIB = 1 << 20
LAST_SECOND = 253_402_300_799

TASK_LIMITS = {
    "payload": ("payload", b"x" * MIB, b"x" * (MIB + 1), "1 MiB"),
    "key": ("key", "é" * 256, "é" * 256 + "x", "512"),
    "key of four-byte letters": ("key", "😀" * 128, "😀" * 129, "512"),
    "key with NUL": ("key", " \n\x01'\"\\%_\uffff", "a\0b", "NUL"),
    "group": ("group", "g" * 512, "g" * 513, "512"),
    "group with NUL": ("group", "\x01", "\0", "NUL"),
    "headers": ("headers", {"h": "é" * 8191 + "x"}, {"h": "é" * 8192}, "16 KiB"),
    "high priority": ("priority", 9, 10, "-9 to 9"),
    "low priority": ("priority", -9, -10, "-9 to 9"),
    "max_attempts": ("max_attempts", 0, -1, "0"),
    "due_time": ("due_time", {"seconds": LAST_SECOND}, {"seconds": LAST_SECOND + 1}, "9999"),
    "nanos": ("due_time", {"seconds": 2**33, "nanos": 999_999_000}, {"nanos": -1}, "valid"),
    "expire_time": ("expire_time", {"seconds": LAST_SECOND}, {"seconds": 2**62}, "9999"),
}


@pytest.mark.parametrize(("field", "good", "bad", "limit"), TASK_LIMITS.values(), ids=TASK_LIMITS)
def test_a_limit_on_a_task(api, queue, field, good, bad, limit):
    def task_with(value):
        return pb.NewTask(**{"queue": queue, "key": "k", field: value})

    with fails_with("INVALID_ARGUMENT", field, limit):
        api.enqueue_all([task_with(bad)])
    sent = task_with(good)
    api.enqueue_all([sent])
    assert getattr(api.get(queue, sent.key, group=sent.group), field) == getattr(sent, field)


@pytest.mark.parametrize(
    "name",
    ["", "q" * 129, "a b", "é", "q\n", "@queue", "a/b", "x" * 100_000],
    ids=lambda name: ascii(name[:9]),
)
def test_a_bad_queue_name_is_refused_by_every_call(api, name):
    calls = [api.enqueue, api.pull, api.subscribe, api.stats, api.configure]
    calls += [
        lambda name, call=call: call(name, "k") for call in (api.get, api.cancel, api.reschedule)
    ]
    for call in calls:
        with fails_with("INVALID_ARGUMENT", "1 to 128 of"):
            call(name)


def test_a_delay_or_a_mode_that_cannot_be_is_refused(api, queue):
    with fails_with("INVALID_ARGUMENT", "delay", "9999"):
        api.enqueue(queue, delay={"seconds": 2**63 - 1})
    with fails_with("INVALID_ARGUMENT", "delay", "9999"):
        api.reschedule(queue, "k", delay={"seconds": LAST_SECOND})
    with fails_with("INVALID_ARGUMENT", "on_conflict"):
        api.enqueue(queue, on_conflict=99)


def test_the_limits_on_a_request(api, queue):
    with fails_with("INVALID_ARGUMENT", "10000"):
        api.enqueue_all([pb.NewTask(queue=queue)] * 10_001, allow_partial=True)
    with fails_with("INVALID_ARGUMENT", "10000"):
        api.settle_all([pb.Settlement()] * 10_001)
    with fails_with("RESOURCE_EXHAUSTED"):
        api.enqueue_all([pb.NewTask(queue=queue, payload=b"x" * MIB)] * 64)
    with fails_with("NOT_FOUND"):
        api.stats(queue)


def test_the_largest_task_fits_a_default_client_at_every_step(api, queue):
    queue = f"{queue}_.:-Z".ljust(128, "q")
    key, body, headers = "k" * 512, b"x" * MIB, {"h": "v" * 16_383}
    api.enqueue(queue, key, group=key, payload=body, headers=headers)
    api.settle(api.pull_one(queue), "fail", error="e" * MIB, retry_delay=seconds(0))
    api.settle(api.pull_one(queue), "park")
    api.signal(queue, key, group=key, data=body, error="e" * MIB)
    rejected = [pb.Settlement(lease_token="?")] * 10_000
    request = PullRequest(queues=[queue], settlements=rejected, wait=seconds(30))
    [response] = api.tasks.Pull(iter([request]), timeout=TIMEOUT)
    assert api.settle(response.tasks[0], result=body, headers=headers) == "APPLIED"
    task = api.get(queue, key, group=key)
    assert task.payload == task.result == task.signal.data == body
    assert task.last_error == task.signal.error == "e" * 8192
    assert api.list_tasks(queue=queue, include_payloads=True) == [task]


def test_the_longest_refusals_fit_a_default_client(api):
    tasks = [pb.NewTask(queue="\U000e0001" * 200)] * 10_000
    assert all(result.error for result in api.enqueue_all(tasks, allow_partial=True))


def test_error_text_is_cut_between_letters(api, queue):
    api.enqueue(queue, "k")
    assert api.settle(api.pull_one(queue), "fail", error="€" * 5000) == "APPLIED"
    assert api.get(queue, "k").last_error == "€" * 2730


def test_an_invalid_settlement_keeps_its_lease_and_the_rest_apply(api, queue):
    api.fill(queue, 2)
    kept, other = api.pull_exactly(queue, 2, lease=seconds(3600))
    invalid = [
        ("result", settlement(kept, result=b"x" * (MIB + 1))),
        ("headers", settlement(kept, headers={"h": "v" * 16_384})),
        ("payload", settlement(kept, "reschedule", payload=b"x" * (MIB + 1))),
        ("due_time", settlement(kept, "reschedule", due_time={"seconds": 2**40})),
        ("retry_delay", settlement(kept, "fail", retry_delay={"seconds": 2**40})),
        ("delay", settlement(kept, "release", delay={"seconds": 2**40})),
        ("timeout", settlement(kept, "park", timeout={"seconds": 2**40})),
        ("24 h", settlement(kept, "extend", lease=seconds(86_401))),
        ("action", pb.Settlement(lease_token=kept.lease_token)),
        ("lease_token", settlement(pb.Task())),
        ("lease_token", settlement(pb.Task(lease_token="not a token"))),
    ]
    *refused, applied = api.settle_all([each for _, each in invalid] + [settlement(other)])
    for (word, _), result in zip(invalid, refused, strict=True):
        assert (result.outcome, word in result.error) == (pb.SETTLE_OUTCOME_REJECTED, True), word
    assert (applied.outcome, api.settle(kept)) == (pb.SETTLE_OUTCOME_APPLIED, "APPLIED")
