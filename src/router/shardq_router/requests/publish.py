"""Publish. Each shard knows which queues are bound, and makes the copies."""

import time
from collections.abc import Sequence

from shardq.limits import LARGEST_PAYLOAD_BYTES
from shardq.protocol.reasons import Reason
from shardq.v1.task_service_pb2 import PublishRequest, PublishResponse, PublishResult
from shardq_cluster.errors import ApiError, Invalid, Unreachable, WrongState
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.link.outcomes import APPLIED, TOO_LARGE
from shardq_cluster.link.shard_client import PATIENCE_SECONDS, ShardClient, raise_error
from shardq_cluster.security.principal import Scope, patterns_of_caller
from shardq_cluster.v1.link_pb2 import Publish, Reply, Request
from shardq_router.requests.batches import Batch
from shardq_router.requests.enqueue import refusal, scatter_tasks
from shardq_router.requests.validate import check_count, check_queue, cut_error

_RETRY_SECONDS = 0.05
_COPIES_TOO_LARGE = (
    "the task's copies for all the topic's queues are over the limit of 64 MiB; "
    "publish a reference to the payload"
)


async def publish(shards: ShardClient, request: PublishRequest) -> PublishResponse:
    topic = request.topic
    check_queue(topic, "topic")
    terms = Publish(
        topic=topic,
        allowed_queues=patterns_of_caller(Scope.PRODUCE),
        allow_partial=request.allow_partial,
    )
    batch, errors = await _checked(shards, request, terms)

    def request_for(indexes: Sequence[int]) -> Request:
        asked = Request(publish=terms)
        asked.publish.tasks.extend([batch.tasks[index] for index in indexes])
        return asked

    # For each reply that has applied a task, the queues that its shard knows to be bound.
    bound: list[Sequence[str]] = []

    def note_queues(reply: Reply) -> None:
        if APPLIED in reply.outcomes:
            bound.append(reply.queue_names)

    outcomes = await scatter_tasks(shards, batch, request_for, note_queues)
    response = PublishResponse(queues=sorted(set().union(*bound)))
    sent = [index for index in range(len(request.tasks)) if index not in errors]
    for index, identity, outcome in zip(sent, batch.identities, outcomes, strict=True):
        if outcome == TOO_LARGE:
            errors[index] = Invalid(_COPIES_TOO_LARGE)
        elif outcome != APPLIED:
            errors[index] = refusal(shards, identity, outcome, index)
    if request.allow_partial:
        response.results.extend(_result_for(errors.get(at)) for at in range(len(request.tasks)))
    elif errors:
        raise errors.pop(min(errors))
    if not request.allow_unrouted and not all(bound):
        if response.queues:
            raise Unreachable(f"not every shard knows yet which queues have the topic {topic}")
        raise WrongState(
            f"no queue has a pattern in its topics that matches {topic}", Reason.NO_MATCHING_QUEUE
        )
    return response


async def _checked(
    shards: ShardClient, request: PublishRequest, terms: Publish
) -> tuple[Batch, dict[int, ApiError]]:
    """The valid tasks, and with allow_partial the mistakes of the others, by index."""
    tasks = request.tasks
    check_count(len(tasks), "the number of tasks")
    named = [index for index, task in enumerate(tasks) if task.queue]
    mistake = Invalid("queue must be empty; the topic chooses the queues")
    if named and not request.allow_partial:
        raise mistake.within("tasks", named[0])
    errors: dict[int, ApiError] = dict.fromkeys(named, mistake)
    others = [index for index in range(len(tasks)) if index not in errors]
    # A task is valid if its copy for the strictest of the queues is.
    queue, max_payloads = terms.topic, shards.topology.max_payloads
    if any(len(task.payload) > max_payloads.least for task in tasks):
        bound = await _bound_queues(shards, terms)
        max_payloads = shards.topology.max_payloads
        queue = min(bound, key=max_payloads.of, default=queue)
        if not bound:
            # Nothing will be stored, and the answer is about that.
            max_payloads = MaxPayloads([{queue: LARGEST_PAYLOAD_BYTES}])
    for index in others:
        tasks[index].queue = queue
    valid = [tasks[index] for index in others]
    batch = Batch(valid, max_payloads, allow_partial=request.allow_partial)
    errors.update((others[at], invalid) for at, invalid in batch.rejected.items())
    batch.identities = [each[:2] + each[2 + len(queue) :] for each in batch.identities]
    for task in batch.tasks:
        task.queue = ""
    return batch, errors


async def _bound_queues(shards: ShardClient, terms: Publish) -> list[str]:
    """A shard names them in its answer to a publication of no tasks."""
    give_up = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < give_up:
        for shard in list(shards.topology.leaders):
            reply = raise_error(await shards.ask(shard, Request(publish=terms), PATIENCE_SECONDS))
            if not (reply.again or reply.in_doubt):
                return list(reply.queue_names)
        await shards.topology.changed(_RETRY_SECONDS)
    raise Unreachable(f"no shard answers, so the queues of topic {terms.topic} are unknown")


def _result_for(error: ApiError | None) -> PublishResult:
    # The response has room for 10,000 of these.
    return (
        PublishResult(reason=error.reason, error=cut_error(str(error), 350))
        if error
        else PublishResult()
    )
