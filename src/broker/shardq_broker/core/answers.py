"""What requests with an id were answered, so that a repeat changes nothing.

An answer is a finished record in its subject's slot, so it moves with the slot, and retention
deletes it. Its name is a digest, so erasing a task leaves nothing of that task here.
"""

from hashlib import blake2b

from shardq.limits import REMEMBERED_SECONDS
from shardq_broker.core.records import bare_record, content_of
from shardq_broker.core.rows import DONE
from shardq_broker.core.shard import Shard
from shardq_cluster.format.records import ANSWERS
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.records_pb2 import Answer

_NAME_BEGINS = f"{ANSWERS}\0\0".encode()


def answer_identity(subject: bytes, call: str, request_id: str) -> bytes:
    """`call` is the kind of request, so one id may serve an enqueue and its cancel."""
    digest = blake2b(subject + f"\0{call}\0{request_id}".encode(), digest_size=12)
    return subject[:2] + _NAME_BEGINS + digest.hexdigest().encode()


def recall(shard: Shard, identity: bytes) -> Answer | None:
    """Its row must be loaded, with its payload."""
    row = shard.retained(identity)
    return content_of(row, Answer) if row else None


def remember(
    shard: Shard, identity: bytes, answer: Answer, seconds: int = REMEMBERED_SECONDS
) -> None:
    row = bare_record(shard, identity, ANSWERS, DONE, answer.SerializeToString())
    row.ready_at -= (REMEMBERED_SECONDS - seconds) * SECOND
    shard.transition(shard.work.rows[identity], row)
