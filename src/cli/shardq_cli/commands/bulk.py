"""The commands for a bad day: find out why tasks fail, and act on all that match a filter."""

import secrets
from typing import Any

import click

from shardq.v1 import admin_service_pb2 as admin
from shardq_cli import options
from shardq_cli.commands.operation import follow, no_wait
from shardq_cli.session import Session, client_command
from shardq_cli.showing.json_output import print_json
from shardq_cli.showing.text import counted, note
from shardq_cli.showing.values import word


@client_command()
@options.task_filter
def errors(session: Session, **wanted: Any) -> None:
    """Count dead tasks by their last error.

    With --state pending, it counts those that are still being retried.
    """
    summary = session.ask(admin.SummarizeErrorsRequest(filter=options.given(wanted)))
    if session.json:
        print_json(summary)
        return
    session.show_all(summary.groups, _row, "errors", limit=0)
    if summary.partial:
        note(f"These are only the first {counted(summary.sampled, 'task')}; more may match.")


def _row(group: admin.ErrorGroup) -> dict[str, str]:
    example = group.example
    return {
        "tasks": word(group, "count"),
        "error": group.error or word(example, "dead_reason"),
        "example": f"{example.queue} {example.key}",
        "group": example.group,
    }


@click.group()
def bulk() -> None:
    """Retry, cancel or delete all the tasks that match a filter.

    The cluster does the work, and carries on if this command is interrupted.

    \b
    shardq bulk retry remind --error timeout --dry-run
    shardq bulk retry remind --error timeout --rate 50
    """


selection = options.together(
    options.task_filter,
    click.option("--all", is_flag=True, help="Required if there is neither a queue nor a filter."),
    click.option("--dry-run", is_flag=True, help="Only count the matches."),
    click.option(
        "--rate",
        type=click.FloatRange(0, min_open=True),
        metavar="NUMBER",
        help="The most tasks a second. Default: as fast as leaves live traffic healthy.",
    ),
    no_wait,
)


@client_command(parent=bulk)
@selection
def retry(session: Session, **typed: Any) -> None:
    """Make tasks due now: dead ones, unless --state says otherwise.

    With --state done it replays them, each group in its original order. With --state pending it
    ends their delay or backoff.
    """
    _run(session, admin.RetryTasksRequest, **typed)


@client_command(parent=bulk)
@selection
def cancel(session: Session, **typed: Any) -> None:
    """Cancel tasks."""
    _run(session, admin.CancelTasksRequest, **typed)


@client_command(parent=bulk)
@selection
def delete(session: Session, **typed: Any) -> None:
    """Erase tasks in any state, and free their keys."""
    _run(session, admin.DeleteTasksRequest, **typed)


def _run(
    session: Session,
    request_type: Any,
    all: bool,
    dry_run: bool,
    rate: float | None,
    no_wait: bool,
    **wanted: Any,
) -> None:
    wanted = options.given(wanted)
    if not (wanted or all):
        raise click.UsageError("Name a queue or a filter, or say --all for every task there is.")
    request = request_type(
        filter=wanted, all=all, dry_run=dry_run, rate=rate, request_id=secrets.token_hex(16)
    )
    follow(session, session.ask(request).operation, no_wait)
