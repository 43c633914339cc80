"""`shardq worker`: run a Python module's Worker."""

import os

import click

from shardq._addresses import split_address
from shardq._command.exits import Exit, Failure


@click.command()
@click.argument("app", metavar="MODULE[:NAME]")
@click.option(
    "--processes",
    default=1,
    metavar="N",
    type=click.IntRange(1, 256),
    help="Run this many copies, and replace any that dies.",
)
@click.option(
    "--metrics",
    metavar="ADDR",
    help="Serve Prometheus metrics, as in 127.0.0.1:9464. Further copies take the next ports.",
)
@click.option("--target", metavar="ADDRS", help="Sets SHARDQ_TARGET for the module.")
@click.pass_context
def worker(
    context: click.Context, app: str, processes: int, metrics: str | None, target: str | None
) -> None:
    """Run the shardq.Worker called NAME (default: worker) in a Python module.

    SIGTERM or Ctrl-C finishes running tasks, hands back the rest and exits 0. A second signal
    hands back the running ones too.
    """
    from shardq._command.process import work
    from shardq._command.supervisor import Supervisor

    if target := target or context.find_root().params.get("target"):
        os.environ["SHARDQ_TARGET"] = target
    try:
        address = split_address(metrics) if metrics else None
    except ValueError as error:
        raise Failure(f"The --metrics address {metrics!r} {error}.", Exit.USAGE) from None
    if processes == 1:
        work(app, address)
    else:
        context.exit(Supervisor(app, processes, address).run())
