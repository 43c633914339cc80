"""Reading the record of steps of the task that an address names."""

from collections.abc import Iterable
from typing import Any

from shardq.v1.task_pb2 import FLOW_STEP_KIND_SIGNAL, FlowStep
from shardq.v1.task_service_pb2 import ListStepsRequest, ListStepsResponse
from shardq_router.http.console.visit import Visit

READ_SIZE = 1000
_DATA_BYTES = 1024


def named_task(visit: Visit) -> dict[str, Any]:
    return {name: visit.asked(name) for name in ("queue", "key", "group")}


async def read_steps(visit: Visit, after: int) -> ListStepsResponse:
    request = ListStepsRequest(**named_task(visit), after_revision=after, page_size=READ_SIZE)
    page: ListStepsResponse = await visit.call(request)
    return page


async def data_of_signals(
    visit: Visit, steps: Iterable[FlowStep], most: int
) -> dict[int, tuple[bytes, int]]:
    """The start and the size of the data of the last signals, by their event.

    Each is read alone, since a page with results would also bring those of every step between.
    """
    data = {}
    for signal in [step for step in steps if step.kind == FLOW_STEP_KIND_SIGNAL][-most:]:
        request = ListStepsRequest(
            **named_task(visit),
            after_revision=signal.revision - 1,
            page_size=1,
            include_results=True,
        )
        page: ListStepsResponse = await visit.call(request)
        for found in page.steps:
            if found.event == signal.event and found.result:
                data[found.event] = found.result[:_DATA_BYTES], len(found.result)
    return data
