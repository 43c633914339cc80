"""The end of a task's output, for its page."""

from shardq.v1.task_service_pb2 import ReadOutputRequest, ReadOutputResponse
from shardq_router.http.console.record import named_task
from shardq_router.http.console.visit import Visit

_PAST_THE_END = 2**62
# A response is cut by bytes, so of large items fewer are shown.
_ITEMS_TO_TRY = (200, 20, 1)


async def read_latest(visit: Visit) -> ReadOutputResponse | None:
    end = await visit.glance(ReadOutputRequest(**named_task(visit), after=_PAST_THE_END))
    if not (end and end.last_number):
        return None
    for count in _ITEMS_TO_TRY:
        request = ReadOutputRequest(**named_task(visit), after=max(end.last_number - count, 0))
        page: ReadOutputResponse | None = await visit.glance(request)
        if not page or page.next_after >= end.last_number:
            break
    return page
