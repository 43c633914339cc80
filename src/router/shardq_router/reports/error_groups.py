"""Tasks by their errors, with each workflow once if that is asked for."""

from collections.abc import Callable, Sequence

from shardq.v1.admin_service_pb2 import ErrorGroup
from shardq.v1.task_pb2 import DEAD_REASON_PERMANENT_FAILURE, Parent, Task
from shardq_cluster.format.times import micros

# A run of a workflow: its names and its record's id.
_Run = tuple[str, str, str, str]


def group_errors(
    tasks: Sequence[Task], name_of: Callable[[str], str], *, fold_steps: bool
) -> list[ErrorGroup]:
    last_steps: dict[_Run, Task] = {}
    if fold_steps:
        tasks, last_steps = _folded(tasks)
    groups: dict[tuple[str, bool], ErrorGroup] = {}
    for task in tasks:
        name, of_steps = name_of(task.last_error), fold_steps and task.HasField("parent")
        if not (group := groups.get((name, of_steps))):
            group = groups[name, of_steps] = ErrorGroup(error=name, of_steps=of_steps)
        # A workflow says more as an example, since it comes with its step.
        step = _deepest_step(task, last_steps)
        if not group.count or (step and not group.HasField("example_step")):
            group.example.CopyFrom(task)
            if step:
                group.example_step.CopyFrom(step)
        group.count += 1
        # A workflow that dies of its step fails for good, whatever the step's worker has said.
        group.permanent += (step or task).dead_reason == DEAD_REASON_PERMANENT_FAILURE
        group.workflows += task.HasField("flow")
    return list(groups.values())


def _folded(tasks: Sequence[Task]) -> tuple[list[Task], dict[_Run, Task]]:
    """The tasks without the steps of those among them, and each run's step that ended last."""
    runs = {_run_of(task) for task in tasks if task.HasField("flow")}
    steps = [task for task in tasks if _run_above(task.parent) in runs]
    steps.sort(key=lambda step: micros(step.finish_time))
    rest = [task for task in tasks if _run_above(task.parent) not in runs]
    return rest, {_run_above(step.parent): step for step in steps}


def _deepest_step(task: Task, last_steps: dict[_Run, Task]) -> Task | None:
    step = last_steps.get(_run_of(task))
    while step and (inner := last_steps.get(_run_of(step))):
        step = inner
    return step


def _run_of(task: Task) -> _Run:
    return task.queue, task.group, task.key, task.flow.id


def _run_above(parent: Parent) -> _Run:
    return parent.queue, parent.group, parent.key, parent.flow_id
