"""`shardq dev`: a whole cluster on this machine."""

import json
import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shardq_cli.commands.serve import refusals_as_messages

if TYPE_CHECKING:
    from shardq_cli.local.cluster import LocalCluster

_DEFAULT_TARGET = "127.0.0.1:7470"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@click.command(context_settings={"show_default": True})
@click.option(
    "--shards",
    default=2,
    metavar="N",
    type=click.IntRange(1, 26),
    help="A new number moves the tasks you have.",
)
@click.option(
    "--data",
    default=".shardq",
    metavar="DIR",
    type=click.Path(path_type=Path, file_okay=False),
    help="Where tasks and logs are kept.",
)
@click.option("--listen", default=_DEFAULT_TARGET, metavar="ADDR", help="gRPC; port 0 picks one.")
@click.option("--http", default="127.0.0.1:7471", metavar="ADDR", help="HTTP; port 0 picks one.")
@click.option("--postgres", metavar="DSN", help="Keep tasks here, and start no private Postgres.")
@click.option("--json", "as_json", is_flag=True, help="Once ready, print one line for scripts.")
@click.option("--test-clock", is_flag=True, help="Let tests move time, through AdvanceClock.")
def dev(
    shards: int,
    data: Path,
    listen: str,
    http: str,
    postgres: str | None,
    as_json: bool,
    test_clock: bool,
) -> None:
    """Run a cluster on this machine, Postgres included, until Ctrl-C."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), refusals_as_messages():
        from shardq_cli.local.cluster import local_cluster
        from shardq_cluster.config.switches import TEST_CLOCK_VARIABLE

        if test_clock:
            os.environ[TEST_CLOCK_VARIABLE] = "1"
        with local_cluster(data, shards, listen, http, postgres) as cluster:
            where = {"target": cluster.target, "http": cluster.http, "config": str(cluster.config)}
            click.echo(json.dumps(where) if as_json else _welcome(cluster))
            while True:
                time.sleep(0.2)
                cluster.check()


def _interrupt(*_: object) -> None:
    # A second signal kills us, and with us every child.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt


def _welcome(cluster: "LocalCluster") -> str:
    shards = [name if weight else f"{name} (draining)" for name, weight in cluster.weights.items()]
    export = [] if cluster.target == _DEFAULT_TARGET else [f"export SHARDQ_TARGET={cluster.target}"]
    suggestions = [*export, "shardq enqueue hello '\"world\"' --delay 5s", "shardq tasks hello"]
    if sys.prefix != sys.base_prefix and os.environ.get("VIRTUAL_ENV") != sys.prefix:
        suggestions.insert(0, f"export PATH={shlex.quote(sys.prefix)}/bin:$PATH")
    return "\n".join(
        [
            "shardq is ready. Ctrl-C stops it, and your tasks are kept.",
            "",
            f"  gRPC     {cluster.target}",
            f"  Console  {cluster.http}",
            f"  Shards   {', '.join(shards)}",
            f"  Logs     {cluster.logs}",
            "",
            "Try, in another terminal:",
            *(f"  {line}" for line in suggestions),
        ]
    )
