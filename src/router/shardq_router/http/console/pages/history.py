"""Queues' history, as JSON for the charts."""

import re

from starlette.responses import JSONResponse, Response

from shardq.v1.admin_service_pb2 import GetQueueHistoryRequest, QueueMinute
from shardq_cluster.errors import ApiError, Invalid
from shardq_cluster.format.history import MINUTE
from shardq_cluster.format.times import duration, wall_clock
from shardq_router.http.console.visit import Visit
from shardq_router.http.statuses import HTTP_STATUS


async def show(visit: Visit) -> Response:
    try:
        history = await visit.call(_request(visit))
    except ApiError as error:
        return JSONResponse({"problem": str(error)}, HTTP_STATUS[error.code])
    minutes = list(map(_by_its_end, history.minutes))
    running = _by_its_end(history.running_minute)
    return JSONResponse({"now": wall_clock() // 1000, "minutes": minutes, "running": running})


def _by_its_end(minute: QueueMinute) -> tuple[int, dict[str, float] | None]:
    return (minute.start_time.seconds + 60) * 1000, _figures(minute)


def _request(visit: Visit) -> GetQueueHistoryRequest:
    if not re.fullmatch("[0-9]{1,4}", minutes := visit.asked("minutes")):
        raise Invalid("minutes must be a number from 1 to 1440")
    return GetQueueHistoryRequest(
        queues=visit.asked("queues").split(","), span=duration(int(minutes) * MINUTE)
    )


def _figures(minute: QueueMinute) -> dict[str, float] | None:
    """Named as the charts' measures are."""
    if not minute.known:
        return None
    names = "enqueued", "completed", "failed", "pending", "due", "leased"
    counts = {name: getattr(minute, name) for name in names} | {"peak": minute.peak_pending}
    age = minute.oldest_due_age.ToMilliseconds() / 1000
    return counts | {"age": age, "dueIsLowerBound": minute.due_is_lower_bound}
