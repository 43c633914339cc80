"""Publish. The copies of a task share its slot, so one turn commits them together."""

from fnmatch import fnmatchcase
from itertools import chain

from grpc import StatusCode

from shardq.v1.task_pb2 import ON_CONFLICT_COALESCE
from shardq_broker.features.topics.rules import answers_of_copies, bound_queues, enqueue_copies
from shardq_broker.tasks.enqueue.admission import StoppedGroups
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.errors import ApiError, Invalid
from shardq_cluster.link.outcomes import AGAIN, TOO_LARGE
from shardq_cluster.v1.link_pb2 import Reply

_COPIES_AT_ONCE = 10_000
# For all the copies of one task, which a single statement must carry.
_COPIED_BYTES = 64 << 20


async def publish(turn: Turn, call: LinkCall) -> Reply:
    shard, subjects, request = turn.shard, call.subjects, call.request.publish
    # The inbox counts a turn's tasks, and knows nothing of their copies.
    if shard.now < shard.settings_unverified_until or len(shard.work.rows) > 2 * _COPIES_AT_ONCE:
        return Reply(again=True)
    queues = bound_queues(shard, request.topic)
    for name in queues:
        if not any(fnmatchcase(name, pattern) for pattern in request.allowed_queues):
            message = f"the topic reaches a queue that the token has no right to produce: {name}"
            raise ApiError(StatusCode.PERMISSION_DENIED, message)
    largest = max((task.ByteSize() for task in request.tasks), default=0)
    if largest * len(queues) > _COPIED_BYTES and not request.allow_partial:
        raise Invalid(
            f"a task of {largest} bytes, copied to {len(queues)} queues, is over the limit of "
            "64 MiB for all its copies; publish a reference to the payload"
        )
    fitting = subjects[: max(_COPIES_AT_ONCE // (len(queues) or 1), 1)]
    copies = [{each[:2] + name.encode() + each[2:]: name for name in queues} for each in fitting]
    tasks = request.tasks[: len(fitting)]
    answers = [answers_of_copies(shard, *each) for each in zip(copies, tasks, strict=True)]
    await turn.load(filter(None, chain(*copies, *answers)))
    outcomes, stopped = bytearray([AGAIN]) * len(subjects), StoppedGroups()
    for index, task in enumerate(tasks):
        if turn.body_bytes_left <= 0:
            break
        if largest * len(queues) > _COPIED_BYTES and task.ByteSize() * len(queues) > _COPIED_BYTES:
            outcomes[index] = TOO_LARGE
        elif shard.slots.serves(subjects[index]) and not stopped.outcome_for(subjects[index]):
            existing = list(filter(None, map(shard.work.rows.get, copies[index])))
            turn.body_bytes_left -= task.ByteSize() * len(queues)
            turn.body_bytes_left -= sum(row.size for row in existing)
            await turn.load_bodies_regardless(
                existing, payloads=task.on_conflict == ON_CONFLICT_COALESCE
            )
            outcomes[index] = enqueue_copies(
                shard, copies[index], task, answers[index], request.topic
            )
            stopped.note(subjects[index], outcomes[index])
    for index, subject in enumerate(subjects):
        if outcomes[index] == AGAIN:
            outcomes[index] = stopped.outcome_for(subject) or AGAIN
    return Reply(outcomes=bytes(outcomes), queue_names=queues)
