"""Before a command erases or reruns work, it says how much, and asks."""

import sys

import click

from shardq._cli.exits import Exit, Failure
from shardq._cli.terminal import inert

_HELP = "Do not ask before erasing or rerunning work."
yes_option = click.option("--yes", is_flag=True, help=_HELP)
# For a command whose name and filter say just what it does, which cannot surprise a script.
yes_in_scripts_option = click.option(
    "--yes",
    is_flag=True,
    callback=lambda _context, _option, yes: yes or not has_terminal(),
    help=f"{_HELP} Implied without a terminal.",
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
