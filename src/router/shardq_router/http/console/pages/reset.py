"""Resetting a workflow: the steps that may run again, and the button that forgets them."""

from collections import Counter

from starlette.responses import Response

from shardq.protocol.step_names import first_member, in_order, is_forgotten
from shardq.v1.task_pb2 import FLOW_STEP_KIND_CHAIN, FLOW_STEP_KIND_TASK, FlowStep
from shardq.v1.task_service_pb2 import ExpectedTask, GetTaskRequest, ResetWorkflowRequest
from shardq_cluster.errors import NotFound, quoted
from shardq_router.http.console import wording
from shardq_router.http.console.links import task_link
from shardq_router.http.console.preconditions import expected_task
from shardq_router.http.console.record import named_task, read_steps
from shardq_router.http.console.visit import Visit

_MOST_LISTED = 100
_WORK = (FLOW_STEP_KIND_TASK, FLOW_STEP_KIND_CHAIN)


async def ask(visit: Visit) -> Response:
    # Read first, so that the form is refused if a step is added after the count.
    task = (await visit.call(GetTaskRequest(**named_task(visit)))).task
    steps, name = await _whole_record(visit), visit.asked("reset")
    by_name = {step.name: step for step in steps if wording.enum_word(step, "kind") != "signal"}
    if not (first := by_name.get(name) or by_name.get(first_member(name))):
        raise NotFound(f"the workflow has no step {quoted(name)}")
    forgotten = [step for step in steps if is_forgotten(step, first)]
    return visit.render(
        "reset",
        task=task,
        steps=forgotten[:_MOST_LISTED],
        total=len(forgotten),
        work=Counter(wording.state_word(step.state) for step in forgotten if step.kind in _WORK),
    )


async def reset(visit: Visit) -> Response:
    seen = expected_task(visit.form)
    request = ResetWorkflowRequest(
        **named_task(visit),
        to_step=visit.asked("reset"),
        expect=ExpectedTask(id=seen.id, flow_steps=seen.flow_steps),
        # A workflow that is itself a step keeps its id, and may soon have as many steps again.
        request_id=f"console, at {visit.typed('revision')}",
    )
    return visit.go(task_link((await visit.call(request)).task), "reset")


async def _whole_record(visit: Visit) -> list[FlowStep]:
    steps, after = [], 0
    while True:
        page = await read_steps(visit, after)
        for step in page.steps:
            # A copy, since a part of a message keeps all of its page in memory.
            step.error = wording.headline(step.error)
            steps.append(FlowStep.FromString(step.SerializeToString()))
        if not page.next_page_token:
            return in_order(steps)
        after = page.steps[-1].revision
