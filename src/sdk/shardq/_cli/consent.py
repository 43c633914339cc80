"""Before a command erases or reruns work, it says how much, and asks."""

import sys

import click

from shardq._cli.exits import Exit, Failure
from shardq._cli.terminal import inert

yes_option = click.option(
    "--yes", is_flag=True, help="Do not ask before erasing or rerunning work."
)


def ask_first(*consequences: str, yes: bool) -> None:
    """Each consequence is a sentence. Without any, there is nothing to ask."""
    if not consequences:
        return
    lines = "\n".join(map(inert, consequences))
    if not (yes or has_terminal()):
        raise Failure(f"{lines}\nNothing was changed. To go ahead, add --yes.", Exit.USAGE)
    click.echo(lines, err=True)
    if not yes:
        click.confirm("Go ahead?", abort=True, err=True)


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())
