"""`shardq apply`: making the cluster agree with a file of settings."""

import json
from dataclasses import asdict
from itertools import groupby
from typing import BinaryIO

import click

import shardq
from shardq._cli.consent import ask_first, yes_option
from shardq._cli.exits import Exit, explaining_errors
from shardq._cli.options import json_option, target_option

_LONGEST_VALUE = 200


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--dry-run", is_flag=True, help="Only print the difference; exit 1 if there is one.")
@click.option(
    "--prune",
    metavar="PATTERN",
    multiple=True,
    help="Also reset the queues, and delete the schedules, that the file does not list and whose "
    "names match this, such as 'mail.*'. May be repeated.",
)
@click.option("--print", "prints", is_flag=True, help="Print the present settings as such a file.")
@yes_option
@json_option
@target_option
def apply(
    file: BinaryIO | None,
    dry_run: bool,
    prune: tuple[str, ...],
    prints: bool,
    yes: bool,
    as_json: bool,
    target: str | None,
) -> None:
    """Make queues, tenants and schedules agree with a TOML file.

    It checks the whole file first. A setting that a listed queue leaves out returns to its
    default, but a pause stays.

    \b
    shardq apply --print > shardq.toml
    shardq apply shardq.toml --dry-run
    """
    if prints == bool(file) or (prints and (dry_run or prune or as_json)):
        raise click.UsageError("Give either a FILE, or --print alone.")
    with explaining_errors(), shardq.Client(target) as client:
        if not file:
            click.echo(client.export_settings().encode(), nl=False)
            return
        plan = client.plan_settings(file, prune=prune)
        _print(plan, as_json)
        summaries = [erasure.summary for erasure in plan.erasures]
        if not dry_run:
            ask_first(*([] if plan.denied else summaries), yes=yes)
            client.apply_settings(plan, may_erase=True)
    count = f"{len(plan.changes):,} {'setting' if len(plan.changes) == 1 else 'settings'}"
    if not plan.changes:
        click.echo("No difference.", err=as_json)
    elif dry_run:
        unchecked = ["This token may not make every change, so some were not checked or counted."]
        ending = f"Would change {count}. This dry run changed nothing."
        click.echo("\n".join([*summaries, *unchecked * bool(plan.denied), ending]), err=as_json)
        click.get_current_context().exit(Exit.FAILED)
    else:
        click.echo(f"Changed {count}.", err=as_json)


def _print(plan: "shardq.SettingsPlan", as_json: bool) -> None:
    if as_json:
        parts = {"changes": plan.changes, "erasures": plan.erasures}
        click.echo(json.dumps(parts, default=asdict))
        return
    for table, changes in groupby(plan.changes, lambda change: change.table):
        click.echo(f"[{table}]")
        for change in changes:
            for sign, text in (("-", change.before), ("+", change.after)):
                if text is not None:
                    cut = "..." * (len(text) > _LONGEST_VALUE)
                    click.echo(f"{sign} {change.setting} = {text[:_LONGEST_VALUE]}{cut}")
