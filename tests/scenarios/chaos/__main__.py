import secrets
import shutil
import sys
import tempfile
from math import inf
from pathlib import Path
from random import Random

import click

from tests.scenarios.chaos import plan, replica_stage, verdict
from tests.scenarios.chaos.faults import FAULTS
from tests.scenarios.chaos.history import History
from tests.scenarios.chaos.run import run
from tests.scenarios.chaos.stage import Stage

_SHOWN = 5


@click.command()
@click.option("--minutes", type=click.FloatRange(0, 1440), help="Default: 2, without --faults.")
@click.option("--faults", type=click.IntRange(1, 100_000), help="Stop after this many faults.")
@click.option(
    "--only",
    "patterns",
    multiple=True,
    help="Only the faults whose name has this text, such as clock. May be repeated.",
)
@click.option("--without", "left_out", multiple=True, help="Not those whose name has this text.")
@click.option("--serve", is_flag=True, help="On replicas of `shardq serve`.")
@click.option("--seed", type=int, help="Chooses the faults and the load. Default: a random one.")
@click.option(
    "--recheck",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Only check the history that an earlier run saved in this folder.",
)
def main(minutes, faults, patterns, left_out, serve, seed, folder):
    """Break a private cluster under load, and check its history against the guarantees."""
    if not folder:
        kinds = _choose_kinds(replica_stage.KINDS if serve else FAULTS, patterns, left_out)
        stage_type = replica_stage.ReplicaStage if serve else Stage
        seed = secrets.randbelow(10**6) if seed is None else seed
        workspace = Path(tempfile.mkdtemp(prefix="shardq-chaos-"))
        click.echo(f"Seed {seed}. The logs and the history go to {workspace}.")
        if minutes is None:
            minutes = 1440 if faults else 2
        rounds = plan.limited(plan.rounds(Random(seed), kinds), faults or inf, minutes * 60)
        folder = run(
            workspace,
            rounds,
            kinds,
            seed,
            future_tasks=20_000,
            report=click.echo,
            stage_type=stage_type,
            typescript=True,
        )
        for data in workspace.glob("*/data"):
            shutil.rmtree(data)
    history = History.read(folder)
    if not history.of("counts"):
        raise click.ClickException("The run stopped before its end, so it cannot be checked.")
    for name, number in verdict.counts(history).items():
        click.echo(f"{name:42}{number:>10,}")
    found = verdict.violations(history)
    for name in verdict.CHECKS:
        click.echo(f"{name:42}{f'{len(found[name])} violated' if name in found else 'held':>10}")
        for violation in found.get(name, [])[:_SHOWN]:
            click.echo(f"    {violation}")
    click.echo(f"To check it again: python -m tests.scenarios.chaos --recheck {folder}")
    sys.exit(bool(found))


def _choose_kinds(possible, patterns, left_out):
    kinds = [name for name in possible if any(text in name for text in patterns or [""])]
    kinds = [name for name in kinds if not any(text in name for text in left_out)]
    for name, reason in plan.impossible_here().items():
        if name in kinds:
            click.echo(f'Leaving out "{name}": {reason}.')
            kinds.remove(name)
    if not kinds:
        raise click.UsageError(f"No fault is left; there are: {', '.join(possible)}.")
    return kinds


main()
