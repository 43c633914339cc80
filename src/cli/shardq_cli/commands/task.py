"""The commands that look at tasks or change one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import click

from shardq._cli.exits import Failure
from shardq.v1 import task_service_pb2 as service
from shardq.v1.admin_service_pb2 import ListTasksRequest, TaskFilter
from shardq.v1.task_pb2 import TASK_STATE_DONE, Task, TaskState
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.connection import Missing
from shardq_cli.showing.json_output import with_exact_payload
from shardq_cli.showing.shell import shell_word
from shardq_cli.showing.text import note, shortened
from shardq_cli.showing.values import word
from shardq_cluster.values.error_text import main_line

_MOST_GROUPS_NAMED = 3

preconditions = options.together(
    click.option("--if-id", type=options.TEXT, help="Only if it is still the run with this id."),
    click.option(
        "--if-state", type=options.one_of(TaskState.DESCRIPTOR), help="Only if it is in this state."
    ),
    click.option("--if-attempt", type=options.COUNT, help="Only if it is at this attempt."),
    click.option(
        "--request-id", type=options.TEXT, help="Only if no call with this id came within the hour."
    ),
)


def _with_expectation(typed: dict[str, Any]) -> Any:
    """The options as fields for a request, with its preconditions gathered in `expect`."""
    fields = options.given(typed)
    conditions = [name for name in fields if name.startswith("if_")]
    expect = {name.removeprefix("if_"): fields.pop(name) for name in conditions}
    return fields | {"expect": expect or None}


@contextmanager
def hinting_at_groups(cli: Cli, name: dict[str, Any]) -> Iterator[None]:
    """A task that is not found may only have been named without its group."""
    try:
        yield
    except Missing as failure:
        wanted = TaskFilter(queue=name["queue"], key=name["key"])
        groups = []
        with suppress(Failure):
            found = cli.ask(ListTasksRequest(filter=wanted, page_size=_MOST_GROUPS_NAMED))
            groups = sorted({task.group for task in found.tasks})
        if not groups:
            raise
        ways = [
            f"with --group {shell_word(each)}" if each else "without --group" for each in groups
        ]
        message = f"{failure.message.rstrip('.')}. That key exists {' and '.join(ways)}."
        raise Missing(message) from None


@client_command()
@options.task_name
def get(cli: Cli, **name: Any) -> None:
    """Show a task, with its payload and result."""
    with hinting_at_groups(cli, name):
        cli.show(cli.ask(service.GetTaskRequest(**name)).task)


@client_command("await")
@options.task_name
@options.timeout
def await_task(cli: Cli, timeout: timedelta | None, **name: Any) -> None:
    """Wait for a task to finish, and show it.

    Exits with 0 if it is done, 1 if it is dead or cancelled, and 5 on a timeout.
    """
    request = service.AwaitRequest(**name)
    with hinting_at_groups(cli, name):
        task = cli.wait(request, timeout, f"{request.key} in {request.queue} is unfinished").task
    cli.show(task)
    require_done(task)


@client_command()
@options.task_name
@options.due
@preconditions
def reschedule(cli: Cli, **fields: Any) -> None:
    """Move a pending task, or revive a dead or cancelled one.

    With neither --delay nor --at, it is due now.
    """
    with hinting_at_groups(cli, fields):
        task = cli.ask(service.RescheduleRequest(**_with_expectation(fields))).task
    cli.confirm(task, f"{task.key} in {task.queue} is due {word(task, 'due_time')}.")


@client_command()
@options.task_name
@preconditions
def cancel(cli: Cli, **name: Any) -> None:
    """Cancel a task.

    Exits with 1 if it is too late, because the task is done.
    """
    with hinting_at_groups(cli, name):
        task = cli.ask(service.CancelRequest(**_with_expectation(name))).task
    if task.state == TASK_STATE_DONE:
        cli.confirm(task, "")
        raise Failure(f"{task.key} in {task.queue} is already done, so it was not cancelled.")
    cli.confirm(task, f"Cancelled {task.key} in {task.queue}.")


@client_command()
@options.task_name
@options.payload
@click.option("--error", help="Tell it that what it waits for has failed, and why.")
@click.option("--name", type=options.TEXT, help="For a workflow: the signal that it waits for.")
@preconditions
def signal(cli: Cli, **fields: Any) -> None:
    """Wake a parked task, and hand it the payload.

    A task that has not parked yet keeps the signal until it does. A workflow takes only signals
    with a --name, in the order in which they came.
    """
    fields = _with_expectation(fields)
    with hinting_at_groups(cli, fields):
        task = cli.ask(service.SignalRequest(data=fields.pop("payload", b""), **fields)).task
    cli.confirm(task, f"Signalled {task.key} in {task.queue}; it is {word(task, 'state')}.")
    if task.HasField("flow") and "name" not in fields:
        note("It is a workflow, and flow.signal takes only signals with a --name.")


@client_command()
@options.task_filter
@options.limit
@click.option(
    "--payloads/--no-payloads",
    default=None,
    help="Include payloads and results. Default: only with --json.",
)
def tasks(cli: Cli, limit: int | None, payloads: bool | None, **wanted: Any) -> None:
    """List the tasks of one queue, or of all.

    \b
    shardq tasks remind --state dead --error timeout --since 2h
    shardq tasks remind --state pending --json | shardq enqueue remind.new --file -
    """
    payloads = cli.json if payloads is None else payloads
    request = ListTasksRequest(filter=options.given(wanted), include_payloads=payloads)
    found = cli.listed(request, "tasks")
    shown = map(with_exact_payload, found) if cli.json and payloads else found
    cli.show_all(shown, _row, "tasks", limit, queue=request.filter.queue)


def _row(task: Task) -> dict[str, str]:
    names = "queue", "tenant", "group", "key", "state", "attempt"
    row = {name: word(task, name) for name in names}
    return row | {
        "due": "" if task.HasField("finish_time") else word(task, "due_time"),
        "finished": word(task, "finish_time"),
        "waits for": "" if task.HasField("finish_time") else shortened(task.flow.waiting_for),
        "worker": shortened(task.worker),
        "progress": shortened(word(task, "progress")),
        "error": shortened(reason(task)),
        "payload": shortened(word(task, "payload")),
        "result": shortened(word(task, "result")),
    }


def reason(task: Task) -> str:
    return main_line(task.last_error) or word(task, "dead_reason")


def require_done(task: Task) -> None:
    if task.state != TASK_STATE_DONE:
        cause = f": {reason(task)}" if task.dead_reason else "."
        raise Failure(f"{task.key} in {task.queue} is {word(task, 'state')}{cause}")
