"""What a reader is answered."""

from collections.abc import Sequence

from shardq.v1.task_pb2 import TaskState
from shardq.v1.task_service_pb2 import ReadOutputResponse
from shardq_broker.core.records import content_of
from shardq_broker.core.rows import Row
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import OutputChunk, OutputMark

_PAGE_ITEMS = 2000


def items_of(mark: OutputMark, values: Sequence[bytes], after: int) -> bytes:
    """A chunk's items above this number, as a serialized response. Such responses can be joined."""
    response, attempt, delivery = ReadOutputResponse(), mark.attempt, mark.delivery
    for number, value in enumerate(values, mark.last - len(values) + 1):
        if number > after:
            response.items.add(number=number, attempt=attempt, delivery=delivery, value=value)
    return response.SerializeToString()


def items_in(chunks: list[Row], after: int) -> tuple[bytes, int]:
    """The items of the leading chunks, which must be whole, and the number that they reach."""
    parts, count = [], 0
    for chunk in chunks:
        mark, values = chunk.read_details().output, content_of(chunk, OutputChunk).values
        parts.append(items_of(mark, values, after))
        after, count = mark.last, count + len(values)
        if count >= _PAGE_ITEMS:
            break
    return b"".join(parts), after


def page_of(
    output_id: int,
    items: bytes,
    reached: int,
    last: int,
    state: TaskState.ValueType,
    *,
    is_over: bool = False,
) -> Reply:
    rest = ReadOutputResponse(
        output_id=f"{output_id:016x}" if output_id else "",
        next_after=reached,
        last_number=last,
        state=state,
        ended=is_over and reached >= last,
    )
    return Reply(record=items + rest.SerializeToString())
