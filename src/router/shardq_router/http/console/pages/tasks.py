"""One task or workflow, and what can be done to it.

Each form carries what its page showed of the task, and the broker refuses it once that is untrue.
"""

from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from shardq.v1.admin_service_pb2 import GetQueueRequest
from shardq.v1.chain_service_pb2 import GetChainRequest
from shardq.v1.task_pb2 import (
    TASK_STATE_CANCELLED,
    TASK_STATE_DEAD,
    TASK_STATE_DONE,
    Task,
)
from shardq.v1.task_service_pb2 import (
    CancelRequest,
    ExpectedTask,
    GetTaskRequest,
    RescheduleRequest,
    SignalRequest,
)
from shardq_cluster.errors import InvalidField, quoted
from shardq_router.http.console import inputs, wording
from shardq_router.http.console.links import link, task_link
from shardq_router.http.console.pages import why
from shardq_router.http.console.pages.output import read_latest
from shardq_router.http.console.pages.steps import read_timeline
from shardq_router.http.console.preconditions import expected_task
from shardq_router.http.console.record import named_task
from shardq_router.http.console.visit import Visit

# "now" is a little in the past by the time it is compared.
_JUST_NOW = timedelta(seconds=5)
_REVIVABLE = (TASK_STATE_DEAD, TASK_STATE_CANCELLED)


async def show(visit: Visit) -> Response:
    task = await _read(visit)
    return visit.render(
        "task",
        task=task,
        why=await why.of_task(visit, task),
        steps=await read_timeline(visit, task) if task.flow.steps else None,
        output=await read_latest(visit),
        retention=await _retention_if_cancelled(visit, task),
        later_steps=await _later_steps_if_revived(visit, task),
    )


async def _retention_if_cancelled(visit: Visit, task: Task) -> timedelta | None:
    if task.state in (TASK_STATE_DONE, TASK_STATE_CANCELLED):
        return None
    may_cancel = visit.offers.action(task_link(task, "/task/cancel"))
    found = await visit.glance(GetQueueRequest(name=task.queue)) if may_cancel else None
    return found.queue.retention.ToTimedelta() if found else None


async def _later_steps_if_revived(visit: Visit, task: Task) -> int | None:
    """How many more its chain has to run."""
    if not (task.chain.id and task.state in _REVIVABLE):
        return None
    found = await visit.glance(GetChainRequest(id=task.chain.id, resource=task.chain.resource))
    steps = found and [step for step in found.chain.steps if step.name != task.chain.step]
    return sum(step.state != TASK_STATE_DONE for step in steps) if found else None


async def download(visit: Visit) -> Response:
    task = await _read(visit)
    parts = {"payload": task.payload, "result": task.result, "signal": task.signal.data}
    part = inputs.choice(visit.asked("part"), "part", tuple(parts))
    headers = {"content-disposition": f'attachment; filename="{part}.bin"'}
    return Response(parts[part], headers=headers, media_type="application/octet-stream")


async def run_now(visit: Visit) -> Response:
    request = RescheduleRequest(**named_task(visit), expect=expected_task(visit.form))
    task = (await visit.call(request)).task
    notice = "due-already" if task.due_time == request.expect.due_time else "due"
    return visit.go(task_link(task), "revived" if request.expect.state in _REVIVABLE else notice)


async def move(visit: Visit) -> Response:
    request = RescheduleRequest(**named_task(visit), expect=expected_task(visit.form))
    due, now = inputs.instant(visit.typed("when"), "when"), datetime.now(UTC)
    request.due_time.FromDatetime(due)
    task, at = await _read(visit), wording.utc(request.due_time)
    expiry = task.expire_time.ToDatetime(UTC)
    if due < now - _JUST_NOW:
        visit.make_sure(f"{at} is in the past, so it would be due at once.", visit.typed("when"))
    elif now < expiry <= due:
        visit.make_sure(
            f"it expires at {wording.utc(task.expire_time)}, before {at}. "
            "It would become dead without running.",
            visit.typed("when"),
        )
    notice = "revived-later" if request.expect.state in _REVIVABLE else "moved"
    return visit.go(task_link((await visit.call(request)).task), notice)


async def signal(visit: Visit) -> Response:
    data = visit.form.get("data", "") if visit.typed("data") else ""
    request = SignalRequest(
        **named_task(visit),
        data=inputs.payload(data, "data"),
        error=visit.typed("error"),
        expect=expected_task(visit.form),
    )
    is_json = not (data and inputs.mistake_in_json(data))
    if "name" in visit.form:
        if not is_json:
            raise InvalidField("data", 'is not JSON; put plain words in quotes, as in "yes"')
        request.name = await _name_of_signal(visit)
        # Such a signal is kept until it is taken, so the workflow's state does not matter.
        seen = request.expect
        request.expect.CopyFrom(ExpectedTask(id=seen.id, flow_steps=seen.flow_steps))
    elif not is_json:
        visit.make_sure("the data is not JSON, which the task may not be able to read.", "bytes")
    return visit.go(task_link((await visit.call(request)).task), "signalled")


async def _name_of_signal(visit: Visit) -> str:
    """One that is typed goes before one that is chosen."""
    typed = visit.typed("name")
    if not (name := inputs.name(typed or visit.typed("awaited"))):
        raise InvalidField("name", "is required: a workflow takes only signals that have one")
    if typed and name not in (awaited := (await _read(visit)).flow.awaited_signals):
        waits_for = " or ".join(map(quoted, awaited)) or "no signal"
        visit.make_sure(
            f"the workflow waits for {waits_for}. It may never ask for {quoted(name)}.", typed
        )
    return name


async def cancel(visit: Visit) -> Response:
    # A busy task must not slip away between two attempts, so only its run is compared.
    run = None if visit.typed("any_run") else ExpectedTask(id=expected_task(visit.form).id)
    task = (await visit.call(CancelRequest(**named_task(visit), expect=run))).task
    notice = "cancelled" if task.state == TASK_STATE_CANCELLED else "finished"
    # The queue may keep no finished tasks, so the task's own page may be gone.
    is_kept = await visit.glance(GetTaskRequest(**named_task(visit)))
    return visit.go(task_link(task) if is_kept else link("/tasks", queue=task.queue), notice)


async def _read(visit: Visit) -> Task:
    task: Task = (await visit.call(GetTaskRequest(**named_task(visit)))).task
    return task
