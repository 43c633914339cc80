"""Settle: an invalid settlement is rejected alone, and the rest go to their shards."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from shardq import limits
from shardq.protocol.reasons import Reason
from shardq.v1 import task_pb2 as api
from shardq.v1.task_service_pb2 import PullRequest, PullResponse, SettleRequest, SettleResponse
from shardq_cluster.errors import Invalid
from shardq_cluster.format.identity import NONCE_BYTES, SLOT_COUNT
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.link.outcomes import (
    TOO_LARGE,
    TOO_MANY_STEPS,
    UNDELIVERABLE,
    UNKNOWN,
    UNREACHABLE,
)
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Request, Settle
from shardq_router.requests import validate
from shardq_router.requests.batches import Batch
from shardq_router.requests.columns import bare_completions

_PROGRESS_BYTES = 4 << 10
_MOST_AWAITED_SIGNALS = 10
_REFUSALS = {
    TOO_LARGE: (
        Reason.INVALID_ARGUMENT,
        "result takes its chain's payloads and results over the limit of 2 MiB",
    ),
    UNDELIVERABLE: (
        Reason.INVALID_ARGUMENT,
        "payload, with the results of its chain and room for a signal, is over 4 MiB",
    ),
    TOO_MANY_STEPS: (
        Reason.TOO_MANY_STEPS,
        f"the run would pass its limit of {limits.MAX_FLOW_STEPS:,} steps and signals",
    ),
    UNKNOWN: (
        Reason.UPGRADE_NEEDED,
        "the task's shard runs an older shardq, which lacks this action",
    ),
}
# The slot, two separators and a nonce, around names of one byte to their limits.
_SHORTEST_TOKEN = 2 + 2 + NONCE_BYTES + 2
_LONGEST_TOKEN = _SHORTEST_TOKEN + limits.MAX_QUEUE_NAME_LENGTH + 2 * limits.MAX_KEY_BYTES


def _encoded(asked: type, outcome: int, reason: str = "", error: str = "") -> bytes:
    """One result as a whole response. Responses that are joined merge into one."""
    results = [
        api.SettleResult(outcome=api.SettleOutcome.ValueType(outcome), reason=reason, error=error)
    ]
    answer = (
        PullResponse(settled=results) if asked is PullRequest else SettleResponse(results=results)
    )
    return answer.SerializeToString()


_RESULTS = {
    asked: {
        **{
            code: _encoded(asked, api.SETTLE_OUTCOME_REJECTED, *why)
            for code, why in _REFUSALS.items()
        },
        **{outcome: _encoded(asked, outcome) for outcome in api.SettleOutcome.values()},
    }
    for asked in (SettleRequest, PullRequest)
}


def read_token(text: str) -> bytes:
    try:
        token = bytes.fromhex(text)
    except ValueError:
        token = b""
    if not _SHORTEST_TOKEN <= len(token) <= _LONGEST_TOKEN or token[0] >= SLOT_COUNT >> 8:
        raise Invalid("lease_token is not one from a delivery")
    return token


async def settle(
    shards: ShardClient,
    request: SettleRequest | PullRequest,
    given_up: Callable[[Sequence[bytes]], None],
) -> bytes:
    """Returns the results as a serialized response to `request`.

    `given_up` hears of leases that their worker has finished with, on shards out of reach.
    """
    validate.check_count(len(request.settlements), "the number of settlements")
    tokens, valid, sizes, rejected = _read(request, shards.topology.max_payloads)

    def request_for(indexes: Sequence[int]) -> Request:
        asked = Request(settle=Settle())
        asked.settle.settlements.extend([valid[index] for index in indexes] if valid else ())
        return asked

    outcomes = await shards.scatter(tokens, request_for, sizes=sizes)
    if UNREACHABLE in outcomes:
        lost = [index for index, outcome in enumerate(outcomes) if outcome == UNREACHABLE]
        given_up([tokens[at] for at in lost if not (valid and valid[at].HasField("extend"))])
        raise shards.unreachable(tokens[lost[0]])
    results = list(map(_RESULTS[type(request)].__getitem__, outcomes))
    for index, mistake in rejected.items():
        result = _encoded(type(request), api.SETTLE_OUTCOME_REJECTED, *mistake)
        results.insert(index, result)
    return b"".join(results)


def _read(
    request: SettleRequest | PullRequest, max_payloads: MaxPayloads
) -> tuple[list[bytes], list[api.Settlement], list[int], dict[int, tuple[str, str]]]:
    """The valid settlements' tokens; unless all are bare completions, those settlements and their
    sizes; and the reasons and messages for the others, by index."""
    if bare := bare_completions(request):
        with suppress(Invalid):
            return list(map(read_token, bare)), [], [], {}
    tokens, valid, sizes, rejected = [], [], [], {}
    for index, settlement in enumerate(request.settlements):
        try:
            token, size = read_token(settlement.lease_token), settlement.ByteSize()
            _check(settlement, size, max_payloads)
            if size > max_payloads.least:
                _check_payloads(settlement, token, max_payloads)
        except Invalid as invalid:
            rejected[index] = invalid.reason, str(invalid)
        else:
            tokens.append(token)
            valid.append(settlement)
            sizes.append(size)
    return tokens, valid, sizes, rejected


def _check_payloads(settlement: api.Settlement, token: bytes, max_payloads: MaxPayloads) -> None:
    # A token that a client has made up may hold any bytes.
    queue = token[2:].partition(b"\0")[0][: limits.MAX_QUEUE_NAME_LENGTH].decode(errors="replace")
    max_payloads.check(len(settlement.complete.result), queue, "result")
    max_payloads.check(len(settlement.reschedule.payload), queue)
    for index, step in enumerate(settlement.spawn.steps):
        try:
            max_payloads.check(len(step.value), queue, "value")
            max_payloads.check(len(step.task.payload), step.task.queue)
        except Invalid as invalid:
            raise invalid.within("steps", index) from None


def _check(settlement: api.Settlement, size: int, max_payloads: MaxPayloads) -> None:
    match settlement.WhichOneof("action"):
        case "complete":
            if size > limits.MAX_HEADER_BYTES:
                validate.check_headers(settlement.complete.headers)
            if settlement.complete.follow_ups:
                Batch(settlement.complete.follow_ups, max_payloads, field="follow_ups")
        case "fail":
            fail = settlement.fail
            if size > limits.MAX_ERROR_BYTES:
                fail.error = validate.cut_error(fail.error)
            if size > limits.MAX_ERROR_TYPE_BYTES:
                fail.error_type = validate.cut_error(fail.error_type, limits.MAX_ERROR_TYPE_BYTES)
            validate.check_delay(fail.retry_delay, "retry_delay")
        case "reschedule":
            validate.check_when(settlement.reschedule)
        case "release":
            validate.check_delay(settlement.release.delay, "delay")
        case "extend":
            validate.lease_length(settlement.extend.lease)
            validate.check_size(len(settlement.extend.progress), "progress", _PROGRESS_BYTES)
        case "park":
            validate.check_delay(settlement.park.timeout, "timeout")
        case "spawn":
            _check_spawn(settlement.spawn)
        case _:
            raise Invalid("a settlement needs an action, such as complete or fail")


def _check_spawn(spawn: api.Spawn) -> None:
    validate.check_count(len(spawn.steps), "the number of steps")
    validate.check_size(len(spawn.wait.description), "wait.description", limits.MAX_ERROR_BYTES)
    if awaited := spawn.wait.signals:
        possible = [name for name in awaited if len(name.encode()) <= limits.MAX_STEP_NAME_BYTES]
        awaited[:] = possible[:_MOST_AWAITED_SIGNALS]
    validate.check_count(len(spawn.close_timers), "the number of close_timers")
    for name in spawn.close_timers:
        validate.check_key(name, "a name in close_timers", limits.MAX_STEP_NAME_BYTES)
    validate.check_count(len(spawn.set_aside), "the number of signals in set_aside")
    for signal in spawn.set_aside:
        signal.error = validate.cut_error(signal.error)
    _check_ranges(spawn.skipped_events)
    names = set()
    for index, step in enumerate(spawn.steps):
        try:
            _check_step(step)
            if not step.name or step.name in names:
                raise Invalid("name is required, and must differ from the other steps'")
            names.add(step.name)
        except Invalid as invalid:
            raise invalid.within("steps", index) from None


def _check_ranges(ranges: Sequence[api.EventRange]) -> None:
    validate.check_count(len(ranges), "the number of skipped_events", 0, limits.MAX_FLOW_STEPS)
    reached = 0
    for each in ranges:
        if not reached < each.first <= each.last:
            raise Invalid("skipped_events must be in rising order, and must not overlap")
        reached = each.last


def _check_step(step: api.NewFlowStep) -> None:
    validate.check_key(step.name, "name", limits.MAX_STEP_NAME_BYTES)
    validate.check_size(len(step.fingerprint), "fingerprint", limits.MAX_FINGERPRINT_BYTES)
    match step.WhichOneof("kind"):
        case "task":
            validate.check_options(step.task, step.task.ByteSize())
            validate.check_queue(step.task.queue)
            validate.check_key(step.task.key)
            validate.check_key(step.task.group, "group")
        case "timer":
            validate.check_delay(step.timer, "timer")
        case None:
            raise Invalid("a step needs a task, a timer or a value")
