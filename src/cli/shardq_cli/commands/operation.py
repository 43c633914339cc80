"""The commands that watch and stop bulk work."""

import click

from shardq._cli.exits import Failure
from shardq.v1 import admin_service_pb2 as admin
from shardq_cli import options
from shardq_cli.cli import Cli, client_command, polling
from shardq_cli.showing.progress import progress_bar
from shardq_cli.showing.text import note, shortened
from shardq_cli.showing.values import fields_of, word
from shardq_cluster.values.left_tasks import what_is_left
from shardq_cluster.values.words import counted

_DEEDS = {
    admin.OPERATION_KIND_RETRY: "retried",
    admin.OPERATION_KIND_CANCEL: "cancelled",
    admin.OPERATION_KIND_DELETE: "deleted",
    admin.OPERATION_KIND_DELETE_QUEUE: "deleted",
}


no_wait = click.option("--no-wait", is_flag=True, help="Print the operation's id and return.")
rate_option = click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    metavar="NUMBER",
    help="The most tasks a second. Default: as fast as leaves live traffic healthy.",
)


@client_command()
@options.limit
def operations(cli: Cli, limit: int | None) -> None:
    """List bulk operations, newest first."""
    cli.show_listing(admin.ListOperationsRequest(), "operations", _row, limit)


def _row(found: admin.Operation) -> dict[str, str]:
    wanted = " ".join(f"{name}={text}" for name, text in fields_of(found.filter))
    return {
        "id": found.id,
        "kind": word(found, "kind") + " (dry run)" * found.dry_run,
        **{name: word(found, name) for name in ("state", "matched", "changed")},
        "started": word(found, "create_time"),
        "filter": shortened(wanted) or "all",
        "waiting for": shortened(found.waiting_for),
    }


@click.group()
def operation() -> None:
    """Show, follow, confirm or stop a bulk operation."""


@client_command(parent=operation)
@click.argument("id")
def show(cli: Cli, id: str) -> None:
    """Show an operation as it stands."""
    cli.show(cli.ask(admin.GetOperationRequest(id=id)).operation)


@client_command("await", parent=operation)
@click.argument("id")
def await_operation(cli: Cli, id: str) -> None:
    """Follow an operation to its end.

    Exits with 1 if it was stopped.
    """
    follow(cli, cli.ask(admin.GetOperationRequest(id=id)).operation, no_wait=False)


@client_command(parent=operation)
@click.argument("id")
@rate_option
@no_wait
def confirm(cli: Cli, id: str, rate: float | None, no_wait: bool) -> None:
    """Do what a dry run has counted.

    Tasks that came after the count are left alone. It is safe to repeat.
    """
    if (count := cli.ask(admin.GetOperationRequest(id=id)).operation).dry_run:
        whole_count(cli, count)
    started = cli.ask(admin.ConfirmOperationRequest(id=id, rate=rate or 0)).operation
    follow(cli, started, no_wait)


@client_command(parent=operation)
@click.argument("id")
def stop(cli: Cli, id: str) -> None:
    """Stop an operation; what it has changed stays changed."""
    found = cli.ask(admin.StopOperationRequest(id=id)).operation
    cli.confirm(found, f"Operation {id} is {word(found, 'state')}: {_tally(found)}.")


def follow(cli: Cli, started: admin.Operation, no_wait: bool) -> None:
    if no_wait:
        cli.confirm(started, started.id)
        return
    try:
        ended = watch(cli, started)
    except BaseException:
        note(
            f"The operation goes on. Use `shardq operation await {started.id}` "
            f"or `shardq operation stop {started.id}`."
        )
        raise
    summary = f"{_tally(ended)}." + " This dry run changed nothing." * ended.dry_run
    if ended.kind == admin.OPERATION_KIND_DELETE_QUEUE:
        summary = f"Deleted {ended.filter.queue} and {counted(ended.changed, 'task')}."
    cli.confirm(ended, summary + "".join(f" It left {each}." for each in what_is_left(ended)))
    if ended.state == admin.OPERATION_STATE_STOPPED:
        raise Failure(f"Operation {ended.id} was stopped before its end.")
    if ended.confirmation_id and ended.matched and not cli.json:
        note(f"To go ahead with these: shardq operation confirm {ended.id}")


def whole_count(cli: Cli, started: admin.Operation) -> admin.Operation:
    """A confirmation acts on every match, also on those that a stopped count has not reached."""
    count = watch(cli, started)
    if count.state != admin.OPERATION_STATE_DONE:
        raise Failure("The count was stopped before its end, so nothing was changed. Count again.")
    return count


def watch(cli: Cli, latest: admin.Operation) -> admin.Operation:
    obstacle = ""
    with progress_bar() as advance:
        for _ in polling():
            if latest.state != admin.OPERATION_STATE_RUNNING:
                break
            advance(latest.changed, None, _tally(latest))
            if latest.waiting_for not in ("", obstacle):
                note(f"Waiting: {(obstacle := latest.waiting_for)}")
            latest = cli.ask(admin.GetOperationRequest(id=latest.id)).operation
    return latest


def _tally(found: admin.Operation) -> str:
    matched = f"{counted(found.matched, 'task')} matched"
    return matched if found.dry_run else f"{matched}, {found.changed:,} {_DEEDS[found.kind]}"
