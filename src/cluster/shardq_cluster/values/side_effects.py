"""What a bulk action does beyond the tasks that it has counted, for whoever must confirm it."""

from datetime import timedelta

from shardq.v1 import admin_service_pb2 as api
from shardq.v1 import task_pb2 as tasks
from shardq_cluster.values.typed_times import rough_span

STOPS_RELATIVES = (
    "A workflow among them has its open steps cancelled. A step fails its chain or its workflow, "
    "which may then run other steps, such as a refund."
)


def erases_chains(count: api.Operation) -> bool:
    return count.kind == api.OPERATION_KIND_DELETE and _is_wholesale(count.filter)


def side_effects(count: api.Operation, retention: timedelta | None) -> list[str]:
    """`retention` is that of the filter's queue, if it has one."""
    if count.kind == api.OPERATION_KIND_RETRY:
        return _of_retry(count.filter)
    sentences = [_revival_span(retention)] if count.kind == api.OPERATION_KIND_CANCEL else []
    if erases_chains(count):
        what = "the tenant's chains and schedules" if count.filter.tenant else "all chains"
        sentences.append(f"It also erases {what}, and what the tasks set off meanwhile.")
    elif _is_wholesale(count.filter):
        sentences.append("It also cancels what they set off meanwhile.")
    elif count.filter.state not in (tasks.TASK_STATE_DONE, tasks.TASK_STATE_CANCELLED):
        sentences.append(STOPS_RELATIVES)
    return sentences


def _is_wholesale(wanted: api.TaskFilter) -> bool:
    return [field.name for field, _ in wanted.ListFields()] == (["tenant"] if wanted.tenant else [])


def _of_retry(wanted: api.TaskFilter) -> list[str]:
    if wanted.state == tasks.TASK_STATE_PENDING:
        return []
    if wanted.state == tasks.TASK_STATE_DONE:
        return ["A workflow among them starts afresh, and a workflow's step is skipped."]
    sentences = ["A workflow or a failed chain among them carries on through its later steps."]
    if wanted.is_step or not wanted.HasField("is_step"):
        sentences.append(
            "A step revives the workflow that died of it, and is left alone if that has moved on."
        )
    return sentences


def _revival_span(retention: timedelta | None) -> str:
    if retention is None:
        return "Each can be revived while its queue retains it, and is then erased."
    if retention:
        return f"They can be revived for {rough_span(retention)}, and are then erased."
    return "They are erased at once, since their queue retains no finished task."
