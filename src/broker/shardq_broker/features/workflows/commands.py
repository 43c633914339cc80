"""Named signals, and ListSteps."""

from bisect import bisect_right
from itertools import accumulate

from shardq.limits import MAX_FLOW_STEPS
from shardq.v1 import task_pb2 as api
from shardq.v1.task_service_pb2 import ListStepsResponse
from shardq_broker.core.records import content_of
from shardq_broker.core.rows import CANCELLING, DONE
from shardq_broker.core.views import describe, state_name
from shardq_broker.features.workflows.record import Record
from shardq_broker.loop.turn import Call, Turn
from shardq_broker.store import reads
from shardq_broker.store.workflows import entries_after
from shardq_broker.tasks.edit.commands import load_expected, load_task
from shardq_cluster.errors import NotNow
from shardq_cluster.v1.link_pb2 import Reply

_PAGE_BYTES = 2 << 20


async def signal(turn: Turn, call: Call) -> Reply:
    shard, request = turn.shard, call.request.named_signal
    if not (row := await load_expected(turn, call)):
        return Reply(again=True)
    if row.lane >= DONE or row.flags & CANCELLING:
        raise NotNow(f"the task is {state_name(shard, row)}, so it cannot receive a signal")
    record = Record(shard, row)
    if record.flow.steps >= MAX_FLOW_STEPS:
        raise NotNow(f"the task's record is at its limit of {MAX_FLOW_STEPS:,} steps and signals")
    record.add_signal(request.name, request.data, request.error)
    record.save()
    return Reply(task=describe(shard, record.row))


async def list_steps(turn: Turn, call: Call) -> Reply:
    """Before any change in its turn, so that the parent and its entries agree."""
    request, identity = call.request.list_steps, call.subjects[0]
    await turn.load([identity])
    parent = await load_task(turn, identity, payload=False)
    if not parent or turn.body_bytes_left <= 0:
        return Reply(again=True)
    page = ListStepsResponse(flow=parent.read_details().shown.flow)
    page.flow.ClearField("recent")
    page.flow.recent_after = page.flow.revision
    if page.flow.revision > request.after_revision:
        start = page.flow.id, request.after_revision
        [rows] = await entries_after(turn.connection, [start], request.page_size)
        del rows[max(bisect_right(list(accumulate(row.size for row in rows)), _PAGE_BYTES), 1) :]
        turn.body_bytes_left -= sum(row.size for row in rows)
        if unread := [row for row in rows if row.payload is None]:
            await reads.fill_bodies(turn.connection, unread, payloads=True)
        for row in rows:
            page.steps.append(content_of(row, api.FlowStep))
            if not request.include_results:
                page.steps[-1].ClearField("result")
                page.steps[-1].ClearField("result_headers")
    return Reply(record=page.SerializeToString())
