"""What a page showed of a task, as a form's hidden field and back."""

from collections.abc import Mapping

from google.protobuf.message import DecodeError

from shardq.v1.task_pb2 import Task
from shardq.v1.task_service_pb2 import ExpectedTask
from shardq_cluster.errors import Invalid


def as_seen(task: Task) -> str:
    seen = ExpectedTask(
        id=task.id,
        state=task.state,
        attempt=task.attempt,
        due_time=task.due_time,
        flow_steps=task.flow.steps,
    )
    return seen.SerializeToString().hex()


def expected_task(form: Mapping[str, str]) -> ExpectedTask:
    try:
        return ExpectedTask.FromString(bytes.fromhex(form.get("seen", "")))
    except (ValueError, DecodeError):
        raise Invalid("the form is damaged; try again from this page") from None
