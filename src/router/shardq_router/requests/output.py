"""AppendOutput and ReadOutput. The router keeps nothing of a reader between two calls."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress

from pydantic_core import from_json

from shardq import limits
from shardq.protocol.reasons import Reason
from shardq.v1 import task_service_pb2 as api
from shardq.v1.task_pb2 import SETTLE_OUTCOME_REJECTED, SettleOutcome, SettleResult
from shardq_cluster.errors import Invalid, InvalidField, quoted
from shardq_cluster.format.times import SECOND, micros
from shardq_cluster.link.outcomes import OUT_OF_ORDER, OUTPUT_FULL, UNREACHABLE
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ReadOutput, Request
from shardq_router.requests import validate
from shardq_router.requests.settle import read_token


def _encoded(outcome: int, reason: str = "", error: str = "") -> bytes:
    """One result as a whole response. Responses that are joined merge into one."""
    result = SettleResult(outcome=SettleOutcome.ValueType(outcome), reason=reason, error=error)
    return api.AppendOutputResponse(results=[result]).SerializeToString()


_RESULTS: dict[int, bytes] = {
    **{outcome: _encoded(outcome) for outcome in SettleOutcome.values()},
    OUTPUT_FULL: _encoded(
        SETTLE_OUTCOME_REJECTED,
        Reason.OUTPUT_FULL,
        "the run's output, over all its attempts, would pass the limit of 16 MiB",
    ),
    OUT_OF_ORDER: _encoded(
        SETTLE_OUTCOME_REJECTED,
        Reason.INVALID_ARGUMENT,
        "offset is above the number of items that this lease has stored; send those first",
    ),
}


async def append_output(shards: ShardClient, request: api.AppendOutputRequest) -> bytes:
    """Returns the serialized response."""
    appends = request.appends
    validate.check_count(len(appends), "the number of appends")
    count = sum(len(each.values) for each in appends)
    validate.check_count(count, "the number of values")
    tokens, valid, rejected = [], [], {}
    for index, append in enumerate(appends):
        try:
            token = read_token(append.lease_token)
            _check(append)
        except Invalid as invalid:
            rejected[index] = str(invalid)
        else:
            append.lease_token = ""
            tokens.append(token)
            valid.append(append)

    def request_for(indexes: Sequence[int]) -> Request:
        asked = Request()
        asked.append_output.appends.extend([valid[index] for index in indexes])
        return asked

    sizes = [each.ByteSize() for each in valid]
    outcomes = await shards.scatter(tokens, request_for, sizes=sizes, repeatable=True)
    if UNREACHABLE in outcomes and not request.allow_partial:
        raise shards.unreachable(tokens[outcomes.index(UNREACHABLE)])
    results = [
        _RESULTS.get(outcome)
        or _encoded(SETTLE_OUTCOME_REJECTED, Reason.UNAVAILABLE, str(shards.unreachable(token)))
        for token, outcome in zip(tokens, outcomes, strict=True)
    ]
    for index, mistake in rejected.items():
        results.insert(index, _encoded(SETTLE_OUTCOME_REJECTED, Reason.INVALID_ARGUMENT, mistake))
    return b"".join(results)


def _check(append: api.OutputAppend) -> None:
    """One value that is not JSON would stop every reader, for good."""
    if append.offset < 0:
        raise InvalidField("offset", f"is {append.offset}; must be 0 or more")
    for index, value in enumerate(append.values):
        if len(value) > limits.MAX_OUTPUT_ITEM_BYTES:
            validate.check_size(len(value), f"values[{index}]", limits.MAX_OUTPUT_ITEM_BYTES)
        try:
            from_json(value, allow_inf_nan=False)
        except ValueError as error:
            raise InvalidField(f"values[{index}]", f"is not JSON in UTF-8: {error}") from None


async def read_output(
    shards: ShardClient, request: api.ReadOutputRequest
) -> api.ReadOutputResponse:
    identity, seconds = validate.check_ref(request), micros(request.wait) / SECOND
    if not 0 <= seconds <= limits.MAX_OUTPUT_WAIT_SECONDS:
        limit = limits.MAX_OUTPUT_WAIT_SECONDS
        raise InvalidField("wait", f"is {seconds:g} s; the limit is 0 to {limit} s")
    if request.after < 0:
        raise InvalidField("after", f"is {request.after}; must be 0 or more")
    if not re.fullmatch("([0-7][0-9a-f]{15})?", request.output_id):
        raise InvalidField("output_id", f"is {quoted(request.output_id)}, not one from a response")
    place = ReadOutput(
        after=request.after, output_id=int(request.output_id or "0", 16), follows=seconds > 0
    )

    async def read(*, waits: bool) -> api.ReadOutputResponse:
        place.waits = waits
        asked = Request(subjects=[identity], read_output=place)
        reply = await shards.call(asked, repeatable=True, seconds=None if waits else 60)
        page = api.ReadOutputResponse.FromString(reply.record)
        if page.items and (seen := place.after + 1 - page.items[0].number) > 0:
            # All readers that wait get the same answer, also one that asks for later numbers.
            del page.items[:seen]
        place.after = page.next_after = max(page.next_after, place.after)
        return page

    if not (seconds and place.output_id):
        page = await read(waits=False)
        if page.items or page.ended or not seconds:
            return page
        place.output_id = int(page.output_id, 16)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                # An empty answer says that the task has changed.
                page = await read(waits=True)
                if page.items or page.ended:
                    return page
    return await read(waits=False)
