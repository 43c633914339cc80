"""`shardq worker`: run a Python module's Worker."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from shardq._cli.options import metrics_address, target_or_roots
from shardq.protocol import sizes

if TYPE_CHECKING:
    from shardq._cli.pipes import ProcessSettings


def parse_size(context: object, option: object, text: str | None) -> int | None:
    if text is None:
        return None
    with suppress(ValueError):
        # A bare number is more likely meant as megabytes than as bytes.
        if not text.strip().isdecimal() and (size := sizes.parse_size(text)):
            return size
    raise click.BadParameter(f"{text!r} is not a size above 0, such as 500M or 2G.")


def parse_names(context: object, option: object, given: tuple[str, ...]) -> tuple[str, ...] | None:
    names = tuple(name.strip() for each in given for name in each.split(","))
    if not all(names):
        raise click.BadParameter("a name is empty; give a list such as mail,reports.")
    return names or None


@click.command()
@click.argument("app", metavar="MODULE[:NAME]")
@click.option(
    "--queues",
    metavar="A,B",
    multiple=True,
    callback=parse_names,
    help="Work only on these queues.",
)
@click.option(
    "--processes",
    default=1,
    metavar="N",
    type=click.IntRange(1, 256),
    help="Run this many copies, and replace any that dies or freezes.",
)
@click.option(
    "--max-tasks",
    metavar="N",
    type=click.IntRange(1),
    help="Replace a process after this many tasks.",
)
@click.option(
    "--max-memory",
    metavar="SIZE",
    callback=parse_size,
    help="Replace a process that uses more than this, as in 500M.",
)
@click.option("--reload", is_flag=True, help="Restart when the source changes, for development.")
@click.option(
    "--metrics",
    metavar="ADDR",
    help="Serve /metrics and /healthz, as in 127.0.0.1:9464. Further copies take the next ports.",
)
@click.option(
    "--outbox", metavar="DSN", help="Also relay the outbox in this database of the application."
)
@click.option(
    "--target", metavar="ADDRS", callback=target_or_roots, help="Sets SHARDQ_TARGET for the module."
)
@click.pass_context
def worker(
    context: click.Context,
    app: str,
    queues: tuple[str, ...] | None,
    processes: int,
    max_tasks: int | None,
    max_memory: int | None,
    reload: bool,
    metrics: str | None,
    outbox: str | None,
    target: str | None,
) -> None:
    """Run the shardq.Worker called NAME (default: worker) in a Python module.

    SIGTERM or Ctrl-C finishes running tasks, hands back the rest and exits 0. A second signal
    hands back the running ones too.
    """
    from shardq._cli.outbox import relay_maker
    from shardq._cli.pipes import ProcessSettings

    if target:
        os.environ["SHARDQ_TARGET"] = target
    address = metrics_address(metrics)
    relays = () if outbox is None else (relay_maker(outbox),)
    settings = ProcessSettings(app, queues, address, max_tasks, max_memory, reload, relays)
    context.exit(run_processes(settings, processes))


def run_processes(settings: "ProcessSettings", processes: int) -> int:
    """Returns the exit status."""
    from shardq._cli.process import work
    from shardq._cli.supervisor import Supervisor

    if processes > 1 or settings.max_tasks or settings.max_memory or settings.reload:
        return Supervisor(settings, processes).run()
    work(settings)
    return 0
