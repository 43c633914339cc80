"""The commands for a bad day: find out why tasks fail, and act on all that match a filter."""

from typing import Any

import click

from shardq._cli.consent import ask_first, yes_in_scripts_option
from shardq.v1 import admin_service_pb2 as admin
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.commands.operation import follow, no_wait, rate_option, whole_count
from shardq_cli.showing.json_output import print_json
from shardq_cli.showing.text import note
from shardq_cli.showing.values import word
from shardq_cluster.values.side_effects import erases_chains, side_effects
from shardq_cluster.values.words import counted


@client_command()
@options.task_filter
@click.option("--by-kind", is_flag=True, help="Ids, numbers and URLs make no difference.")
def errors(cli: Cli, by_kind: bool, **wanted: Any) -> None:
    """Count dead tasks by their last error.

    With --state pending, it counts those that are still being retried. To select exactly
    one row's tasks, give its error to --error-line, or with --by-kind to --error-kind.
    """
    summary = cli.ask(admin.SummarizeErrorsRequest(filter=options.given(wanted), by_kind=by_kind))
    if cli.json:
        print_json(summary)
        return
    queue = "" if summary.unreachable_shards else wanted["queue"] or ""
    cli.show_all(summary.groups, _row, "errors", limit=0, queue=queue)
    if missing := ", ".join(summary.unreachable_shards):
        note(f"Shard {missing} is out of reach, and its tasks are not counted.")
    if summary.omitted_groups:
        tasks = counted(summary.omitted_tasks, "task")
        hint = "" if by_kind else " Try --by-kind."
        note(f"Not shown: {tasks} with {counted(summary.omitted_groups, 'rarer error')}.{hint}")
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

    Each counts the matches and asks first. The cluster then does the work, and carries on if this
    command is interrupted.

    \b
    shardq bulk retry remind --error timeout --dry-run
    shardq bulk retry remind --error timeout --rate 50
    """


selection = options.together(
    options.task_filter,
    click.option("--all", is_flag=True, help="Required if there is neither a queue nor a filter."),
    click.option("--dry-run", is_flag=True, help="Only count the matches."),
    yes_in_scripts_option,
    rate_option,
    no_wait,
)


@client_command(parent=bulk)
@selection
def retry(cli: Cli, **typed: Any) -> None:
    """Make tasks due now: dead ones, unless --state says otherwise.

    With --state done it replays them, each group in its original order. With --state pending it
    ends their delay or backoff.
    """
    _run(cli, admin.RetryTasksRequest, **typed)


@client_command(parent=bulk)
@selection
def cancel(cli: Cli, **typed: Any) -> None:
    """Cancel tasks."""
    _run(cli, admin.CancelTasksRequest, **typed)


@client_command(parent=bulk)
@selection
def delete(cli: Cli, **typed: Any) -> None:
    """Erase tasks in any state, and free their keys."""
    _run(cli, admin.DeleteTasksRequest, **typed)


def _run(
    cli: Cli,
    request_type: Any,
    all: bool,
    dry_run: bool,
    yes: bool,
    rate: float | None,
    no_wait: bool,
    **wanted: Any,
) -> None:
    wanted = options.given(wanted)
    if not (wanted or all):
        raise click.UsageError("Name a queue or a filter, or say --all for every task there is.")
    request = request_type(filter=wanted, all=all, dry_run=dry_run or not yes, rate=rate)
    started = cli.ask(request).operation
    if not (dry_run or yes):
        count = whole_count(cli, started)
        ask_first(*_consequences(cli, count), yes=False)
        # A confirmation leaves alone what has come since the count.
        started = cli.ask(admin.ConfirmOperationRequest(id=count.id, rate=rate or 0)).operation
    follow(cli, started, no_wait)


def _consequences(cli: Cli, count: admin.Operation) -> list[str]:
    if not (count.matched or erases_chains(count)):
        return []
    state, queue, retention = word(count.filter, "state"), count.filter.queue, None
    tasks = counted(count.matched, f"{state} task".lstrip())
    tasks += f" of {queue}" if queue else ", from any queue"
    if count.kind == admin.OPERATION_KIND_DELETE:
        verb = "erases"
    elif count.kind == admin.OPERATION_KIND_CANCEL:
        verb = "cancels"
        if queue:
            retention = cli.ask(admin.GetQueueRequest(name=queue)).queue.retention.ToTimedelta()
    else:
        verb = "ends the wait of" if state == "pending" else "reruns"
    return [f"This {verb} {tasks}.", *side_effects(count, retention)]
