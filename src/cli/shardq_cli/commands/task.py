"""The commands that look at tasks or change one."""

from datetime import timedelta
from typing import Any

import click

from shardq._command.exits import Failure
from shardq.v1 import task_service_pb2 as service
from shardq.v1.admin_service_pb2 import ListTasksRequest
from shardq.v1.task_pb2 import TASK_STATE_DONE, Task
from shardq_cli import options
from shardq_cli.session import Session, client_command
from shardq_cli.showing.text import shortened
from shardq_cli.showing.values import word
from shardq_cluster.values.error_text import main_line


@client_command()
@options.task_name
def get(session: Session, **name: Any) -> None:
    """Show a task, with its payload and result."""
    session.show(session.ask(service.GetTaskRequest(**name)).task)


@client_command("await")
@options.task_name
@options.timeout
def await_task(session: Session, timeout: timedelta | None, **name: Any) -> None:
    """Wait for a task to finish, and show it.

    Exits with 0 if it is done, 1 if it is dead or cancelled, and 5 on a timeout.
    """
    request = service.AwaitRequest(**name)
    task = session.wait(request, timeout, f"{request.key} in {request.queue} is unfinished").task
    session.show(task)
    require_done(task)


@client_command()
@options.task_name
@options.due
def reschedule(session: Session, **fields: Any) -> None:
    """Move a pending task, or revive a dead or cancelled one.

    With neither --delay nor --at, it is due now.
    """
    task = session.ask(service.RescheduleRequest(**options.given(fields))).task
    session.confirm(task, f"{task.key} in {task.queue} is due {word(task, 'due_time')}.")


@client_command()
@options.task_name
def cancel(session: Session, **name: Any) -> None:
    """Cancel a task.

    Exits with 1 if it is too late, because the task is done.
    """
    task = session.ask(service.CancelRequest(**name)).task
    if task.state == TASK_STATE_DONE:
        session.confirm(task, "")
        raise Failure(f"{task.key} in {task.queue} is already done, so it was not cancelled.")
    session.confirm(task, f"Cancelled {task.key} in {task.queue}.")


@client_command()
@options.task_name
@options.payload
@click.option("--error", help="Tell it that what it waits for has failed, and why.")
def signal(session: Session, **fields: Any) -> None:
    """Wake a parked task, and hand it the payload.

    A task that has not parked yet keeps the signal until it does.
    """
    fields = options.given(fields)
    task = session.ask(service.SignalRequest(data=fields.pop("payload", b""), **fields)).task
    session.confirm(task, f"Signalled {task.key} in {task.queue}; it is {word(task, 'state')}.")


@client_command()
@options.task_filter
@options.limit
@click.option("--payloads", is_flag=True, help="Include payloads and results.")
def tasks(session: Session, limit: int | None, payloads: bool, **wanted: Any) -> None:
    """List the tasks of one queue, or of all.

    \b
    shardq tasks remind --state dead --error timeout --since 2h
    """
    request = ListTasksRequest(filter=options.given(wanted), include_payloads=payloads)
    found = (task for page in session.pages(request) for task in page.tasks)
    session.show_all(found, _row, "tasks", limit)


def _row(task: Task) -> dict[str, str]:
    row = {name: word(task, name) for name in ("queue", "group", "key", "state", "attempt")}
    return row | {
        "due": "" if task.HasField("finish_time") else word(task, "due_time"),
        "finished": word(task, "finish_time"),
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
