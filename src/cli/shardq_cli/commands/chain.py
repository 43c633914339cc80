"""The commands for chains."""

import io
import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import click

from shardq._cli.consent import ask_first, yes_in_scripts_option
from shardq._cli.exits import Failure
from shardq.limits import MAX_CHAIN_STEPS
from shardq.v1 import chain_service_pb2 as api
from shardq.v1.task_pb2 import TASK_STATE_DONE
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.connection import Missing
from shardq_cli.reading.lines import read_lines
from shardq_cli.reading.task_lines import step_from_fields
from shardq_cli.showing.json_output import print_json
from shardq_cli.showing.text import print_fields, print_table, say, shortened, suggestion
from shardq_cli.showing.values import fields_of, word
from shardq_cluster.values.error_text import main_line
from shardq_cluster.values.typed_times import rough_span
from shardq_cluster.values.words import counted

_UNENDED = (api.CHAIN_STATE_WAITING, api.CHAIN_STATE_RUNNING)

chain_name = options.together(
    click.argument("id"), click.option("--resource", help="The chain's resource, if it has one.")
)
if_revision = click.option(
    "--if-revision",
    "expect_revision",
    type=options.COUNT,
    help="Only if this is still the chain's revision, which rises when it ends or starts again.",
)
chain_filter = options.together(
    click.option(
        "--state",
        type=options.one_of(api.ChainState.DESCRIPTOR),
        help="One of waiting, running, done, failed, aborted.",
    ),
    click.option("--resource", help="Chains on this resource."),
    click.option("--id-prefix", help="Ids that start with this."),
    click.option("--tenant", type=options.TEXT, help="Chains of this tenant."),
)


@client_command()
@chain_filter
@options.limit
def chains(cli: Cli, limit: int | None, **wanted: Any) -> None:
    """List chains, newest first."""
    cli.show_listing(api.ListChainsRequest(filter=options.given(wanted)), "chains", _row, limit)


def _row(found: api.Chain) -> dict[str, str]:
    left = [step.name for step in found.steps if step.state != TASK_STATE_DONE]
    return {name: word(found, name) for name in ("id", "resource", "state")} | {
        "done": f"{len(found.steps) - len(left)}/{len(found.steps)}",
        "step": "".join(left[:1]),
        "started": word(found, "create_time"),
        "error": shortened(main_line(found.error)),
    }


@click.group()
def chain() -> None:
    """Start, show, await, retry, abort or delete a chain."""


@client_command(parent=chain)
@click.argument("file", type=click.File("rb"))
@click.option("--id", type=options.TEXT, help="Makes repeating safe. Default: random.")
@click.option("--resource", type=options.TEXT, help="Chains on one resource run one at a time.")
@options.tenant
@options.headers
def start(cli: Cli, file: io.BufferedIOBase, **typed: Any) -> None:
    """Start a chain from a JSON Lines file with a step on each line.

    FILE may be - for standard input. A step has a queue, and may have a name, a payload, a delay
    and max_attempts.

    \b
    {"name": "charge", "queue": "billing", "payload": {"plan": "small"}}
    """
    fields = {"id": secrets.token_hex(16)} | options.given(typed)
    started = cli.ask(api.StartChainRequest(steps=_read_steps(file), **fields)).chain
    _confirm(cli, started)


def _read_steps(file: io.BufferedIOBase) -> list[api.NewStep]:
    steps = []
    for line in (line for lines, _ in read_lines(file, arrays=False) for line in lines):
        try:
            steps.append(step_from_fields(line.text()))
            if len(steps) > MAX_CHAIN_STEPS:
                raise ValueError(f"a chain has at most {MAX_CHAIN_STEPS} steps")
        except ValueError as error:
            raise Failure(f"line {line.number}: {error}") from None
    return steps


@client_command(parent=chain)
@chain_name
@click.option("--step", help="Show this step in full: its payload, result, error and times.")
def show(cli: Cli, step: str | None, **name: Any) -> None:
    """Show a chain and its steps."""
    found = cli.ask(api.GetChainRequest(**name)).chain
    steps = {each.name: each for each in found.steps}
    if step is None:
        _print_chain(cli, found)
    elif step in steps:
        cli.show(steps[step])
    else:
        raise Failure(f"Chain {found.id} has no step {step!r}.{suggestion(step, steps)}")


@client_command("await", parent=chain)
@chain_name
@options.timeout
def await_chain(cli: Cli, timeout: timedelta | None, **name: Any) -> None:
    """Wait for a chain to end, and show it.

    Exits with 0 if it is done, 1 if it failed or was aborted, and 5 on a timeout.
    """
    ended = cli.wait(api.AwaitChainRequest(**name), timeout, "The chain has not ended").chain
    _print_chain(cli, ended)
    if ended.state != api.CHAIN_STATE_DONE:
        raise Failure(f"Chain {ended.id} ended as {word(ended, 'state')}.")


@client_command(parent=chain)
@chain_name
@click.option("--from-step", metavar="NAME", help="Default: the step at which it stopped.")
@click.option("--only-step", is_flag=True, help="Keep the results of later steps that are done.")
@click.option("--dry-run", is_flag=True, help="Only name the steps that would run.")
@if_revision
@yes_in_scripts_option
def retry(cli: Cli, dry_run: bool, yes: bool, **fields: Any) -> None:
    """Run a failed, aborted or done chain again from a step.

    Steps that are not done always follow, so this undoes an abort. It asks first if a step that is
    done would run again, unless --if-revision shows that you have looked.
    """
    request = api.RetryChainRequest(**fields)
    if dry_run:
        _preview_retry(cli, request)
        return
    if request.from_step and not (yes or request.HasField("expect_revision")):
        found, steps = _steps_to_run(cli, request)
        if done := [step.name for step in steps if step.state == TASK_STATE_DONE]:
            ask_first(
                f"This reruns {counted(len(done), 'done step')}: {', '.join(done)}.", yes=False
            )
        request.expect_revision = found.revision
    _confirm(cli, cli.ask(request).chain)


def _steps_to_run(cli: Cli, request: api.RetryChainRequest) -> tuple[api.Chain, list[api.Step]]:
    # These load gRPC, which would slow down the start of every command.
    from shardq_cluster.errors import ApiError
    from shardq_cluster.values.chain_reruns import steps_to_run

    found = cli.ask(api.GetChainRequest(id=request.id, resource=request.resource)).chain
    if found.state in _UNENDED:
        raise Failure(f"Chain {found.id} is {word(found, 'state')}; abort it first.")
    try:
        return found, steps_to_run(found, request.from_step, request.only_step)
    except ApiError as refusal:
        raise Failure(str(refusal)) from None


def _preview_retry(cli: Cli, request: api.RetryChainRequest) -> None:
    found, steps = _steps_to_run(cli, request)
    names = [step.name for step in steps]
    undone = " The abort would be undone." * (found.state == api.CHAIN_STATE_ABORTED)
    cli.confirm(
        {"steps": names, "revision": found.revision},
        f"Would run {', '.join(names)}.{undone} "
        f"To do only that, add --if-revision {found.revision}.",
    )


@client_command(parent=chain)
@chain_name
@if_revision
def abort(cli: Cli, **name: Any) -> None:
    """Cancel the present step, run no more, and free the resource.

    Exits with 1 if it is too late, because the chain is done.
    """
    found = cli.ask(api.AbortChainRequest(**name)).chain
    _confirm(cli, found)
    if found.state == api.CHAIN_STATE_DONE:
        raise Failure("It was too late to abort it.")


@client_command(parent=chain)
@click.argument("id", type=options.TEXT, required=False)
@chain_filter
@click.option("--all", is_flag=True, help="Required if there is neither an ID nor a filter.")
@click.option("--abort", is_flag=True, help="First abort those that wait or run.")
@click.option("--dry-run", is_flag=True, help="Only count the matches.")
@yes_in_scripts_option
def delete(
    cli: Cli, id: str | None, all: bool, abort: bool, dry_run: bool, yes: bool, **wanted: Any
) -> None:
    """Erase a chain, or all that match a filter, with their steps' tasks.

    Exits with 1 if any has not ended, and so is kept. It is safe to repeat.

    \b
    shardq chain delete order-7 --resource server-3
    shardq chain delete --tenant acme --abort
    """
    matched = deleted = kept = 0
    selected = _selected(cli, id, all, options.given(wanted))
    if not (id or dry_run or yes):
        # Only those that were counted are erased.
        selected = [api.Chain(id=it.id, resource=it.resource, state=it.state) for it in selected]
        if count := sum(abort or each.state not in _UNENDED for each in selected):
            ask_first(f"This erases {counted(count, 'chain')}, with every step's task.", yes=False)
    for each in selected:
        matched += 1
        if each.state in _UNENDED and not abort:
            kept += 1
        elif not dry_run:
            deleted += _erase(cli, each)
    cli.confirm(
        {"matched": matched, "deleted": deleted, "kept": kept},
        f"Would delete {counted(matched - kept, 'chain')}."
        if dry_run
        else f"Deleted {counted(deleted, 'chain')}.",
    )
    if kept and not dry_run:
        raise Failure(
            f"Kept {counted(kept, 'chain')} that had not ended; --abort erases those too."
        )


def _selected(cli: Cli, id: str | None, all: bool, wanted: dict[str, Any]) -> Iterable[api.Chain]:
    if id:
        if all or wanted.keys() - {"resource"}:
            raise click.UsageError("Give an ID or a filter, not both.")
        return [cli.ask(api.GetChainRequest(id=id, **wanted)).chain]
    # An unset shell variable must not widen what is erased.
    if "" in wanted.values():
        raise click.UsageError("A filter is empty; leave it out to match every chain.")
    if not (wanted or all):
        raise click.UsageError("Give an ID or a filter, or say --all for every chain there is.")
    return cli.listed(api.ListChainsRequest(filter=api.ChainFilter(**wanted)), "chains")


def _erase(cli: Cli, found: api.Chain) -> bool:
    """False if it has gone meanwhile."""
    try:
        if found.state in _UNENDED:
            cli.ask(api.AbortChainRequest(id=found.id, resource=found.resource))
        cli.ask(api.DeleteChainRequest(id=found.id, resource=found.resource))
    except Missing:
        return False
    return True


def _confirm(cli: Cli, found: api.Chain) -> None:
    cli.confirm(found, f"Chain {found.id} is {word(found, 'state')}.")


def _print_chain(cli: Cli, found: api.Chain) -> None:
    if cli.json:
        print_json(found)
        return
    print_fields(fields_of(found, "steps"))
    say()
    print_table([_step_row(step) for step in found.steps])


def _step_row(step: api.Step) -> dict[str, str]:
    took = step.finish_time.ToDatetime() - step.start_time.ToDatetime()
    return {
        "step": step.name,
        **{name: word(step, name) for name in ("queue", "state", "attempt")},
        "took": rough_span(took) if step.HasField("finish_time") else "",
        "payload": shortened(word(step, "payload"), 30),
        "result": shortened(word(step, "result"), 30),
        "error": shortened(main_line(step.last_error)),
    }
