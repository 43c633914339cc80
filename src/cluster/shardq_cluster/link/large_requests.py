"""Which requests on the link are large. Both ends pass those one at a time, behind all others."""

from shardq.limits import MAX_PAYLOAD_BYTES
from shardq_cluster.v1.link_pb2 import Request

# With room for names and headers, so that a task within the default max_payload is never large.
LARGE_BYTES = MAX_PAYLOAD_BYTES + (64 << 10)
# A batch is cut at 4 MiB, and its subjects come on top. Only one item can take it beyond this.
_BATCH_BYTES = 8 << 20
# No other request depends on coming after one of these, until that has been answered.
_CARRYING_TASKS = {"enqueue", "publish", "call", "settle", "deliver", "put_schedule", "adopt_rows"}


def is_large(request: Request, size: int) -> bool:
    return (
        size > LARGE_BYTES
        and size > min(LARGE_BYTES * len(request.subjects), _BATCH_BYTES)
        and request.WhichOneof("operation") in _CARRYING_TASKS
    )
