"""AppendOutput and ReadOutput."""

import pytest

from shardq.v1 import task_pb2 as pb
from shardq.v1.task_service_pb2 import AppendOutputRequest, ReadOutputRequest
from tests.support.stubs import TIMEOUT, fails_with, seconds


def append_all(api, *appends, **fields):
    request = AppendOutputRequest(appends=appends, **fields)
    return api.tasks.AppendOutput(request, timeout=TIMEOUT).results


def append(api, task, *values, offset=0):
    [result] = append_all(
        api, {"lease_token": task.lease_token, "offset": offset, "values": values}
    )
    assert result.outcome == pb.SETTLE_OUTCOME_APPLIED, result


def read(api, queue, key="k", **fields):
    return api.tasks.ReadOutput(ReadOutputRequest(queue=queue, key=key, **fields), timeout=TIMEOUT)


def test_an_invalid_append_is_rejected_alone(api, queue):
    api.enqueue(queue, "k")
    token = api.pull_one(queue).lease_token
    mistakes = {
        "lease_token": {"lease_token": "x", "values": [b"1"]},
        "0 or more": {"offset": -1},
        "send those first": {"offset": 1, "values": [b"1"]},
        "values[1] is not JSON": {"values": [b"1", b"NaN"]},
        "values[0] is not JSON": {"values": [b'"\xff"']},
        "1 MiB": {"values": [b'"%s"' % (b"x" * (1 << 20))]},
    }
    appends = [{"lease_token": token, **each} for each in [*mistakes.values(), {"values": [b"7"]}]]
    *rejected, applied = append_all(api, *appends)
    for words, result in zip(mistakes, rejected, strict=True):
        assert (result.outcome, result.reason) == (pb.SETTLE_OUTCOME_REJECTED, "INVALID_ARGUMENT")
        assert words in result.error
    assert applied.outcome == pb.SETTLE_OUTCOME_APPLIED
    assert [item.value for item in read(api, queue).items] == [b"7"]
    with fails_with("INVALID_ARGUMENT", "number of values"):
        append_all(api, {"lease_token": token, "values": [b"1"] * 10_001})


@pytest.mark.parametrize(
    "mistake", [{"after": -1}, {"wait": seconds(61)}, {"output_id": "f" * 16}], ids=str
)
def test_a_read_names_its_mistake(api, queue, mistake):
    with fails_with("INVALID_ARGUMENT", *mistake):
        read(api, queue, **mistake)


def test_a_wait_ends_empty_or_with_the_numbers_that_it_asked_for(api, queue):
    api.enqueue(queue, "k")
    empty = read(api, queue, wait=seconds(0.01))
    assert (list(empty.items), empty.ended, empty.state) == ([], False, pb.TASK_STATE_PENDING)
    asked = ReadOutputRequest(
        queue=queue, key="k", after=2, output_id=empty.output_id, wait=seconds(30)
    )
    waiting = api.tasks.ReadOutput.future(asked, timeout=TIMEOUT)
    append(api, task := api.pull_one(queue), b"1")
    append(api, task, b"2", b"3", offset=1)
    assert [item.number for item in waiting.result().items] == [3]
