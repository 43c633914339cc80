"""`shardq workflow`: checking new code against the runs in flight, and resetting a run."""

import json
import os
import sys
import time
from typing import TYPE_CHECKING

import click

import shardq
from shardq._cli.consent import ask_first, yes_in_scripts_option
from shardq._cli.exits import Exit, Failure, explaining_errors
from shardq._cli.options import json_option, target_option
from shardq._cli.terminal import inert

if TYPE_CHECKING:
    from shardq._workflows.check import Verdict

_STEPS_SHOWN = 50


@click.group()
def workflow() -> None:
    """Check new code against runs in flight, or reset a run."""


@workflow.command()
@click.argument("app", metavar="MODULE[:NAME]")
@json_option
@target_option
def check(app: str, as_json: bool, target: str | None) -> None:
    """Replay every unfinished run against the workflows of a shardq.Worker.

    It starts nothing and stores nothing. It names each run that could not go on under this code,
    and exits 1 if there is one.
    """
    import asyncio

    from shardq._cli.process import load_worker
    from shardq._workflows.check import check_runs

    if target:
        os.environ["SHARDQ_TARGET"] = target
    worker, report = load_worker(app), _Report(as_json)
    if not (wakers := worker.registry.wakers()):
        raise Failure(f"The worker in {app} has no workflows.", Exit.USAGE)

    async def run() -> None:
        async with worker.client.async_twin() as client:
            await check_runs(wakers, client, report.add)

    with explaining_errors():
        worker.registry.check()
        try:
            asyncio.run(run())
        finally:
            report.clear_progress()
    report.finish()


class _Report:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._checked = self._broken = 0
        self._is_terminal = sys.stderr.isatty()
        self._shown_at = time.monotonic()

    def add(self, verdict: "Verdict") -> None:
        task, problem = verdict
        self._checked += 1
        if problem:
            self._broken += 1
            self.clear_progress()
            names = {name: getattr(task, name) for name in ("queue", "group", "key", "state")}
            group = f" of group {task.group}" if task.group else ""
            line = inert(f"{task.key}{group} in {task.queue}: {problem}")
            click.echo(json.dumps({**names, "problem": problem}) if self._as_json else line)
        if time.monotonic() - self._shown_at > (0.2 if self._is_terminal else 2):
            self._shown_at = time.monotonic()
            self.clear_progress()
            progress = f"Checked {self._checked:,} runs so far; {self._broken:,} do not match."
            click.echo(progress, err=True, nl=not self._is_terminal)

    def clear_progress(self) -> None:
        if self._is_terminal:
            click.echo("\r\x1b[K", err=True, nl=False)

    def finish(self) -> None:
        checked = f"Checked {self._checked:,} {'run' if self._checked == 1 else 'runs'}"
        if self._broken:
            raise Failure(f"{checked}; {self._broken:,} could not go on under this code.")
        click.echo(f"{checked}; all can go on under this code.", err=self._as_json)


@workflow.command()
@click.argument("queue")
@click.argument("key")
@click.option("--group", default="", help="The task's group, if it has one.")
@click.option(
    "--to",
    "to_step",
    metavar="STEP",
    required=True,
    help="The first step to forget, as `shardq steps` names it.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be forgotten.")
@yes_in_scripts_option
@json_option
@target_option
def reset(
    queue: str,
    key: str,
    group: str,
    to_step: str,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    target: str | None,
) -> None:
    """Make a run forget a step and all later ones, and go on from there.

    Those steps may run again, under new ids. The open ones are cancelled.

    \b
    shardq workflow reset order order-81 --to 3:ship --dry-run
    """
    with explaining_errors(), shardq.Client(target) as client:
        if asks := not (yes or dry_run):
            steps = client.reset(queue, key, group=group, to_step=to_step, dry_run=True)
            if not as_json:
                _list(steps)
            ask_first(_would_forget(steps), yes=False)
        steps = client.reset(queue, key, group=group, to_step=to_step, dry_run=dry_run)
    if as_json:
        fields = ("name", "kind", "state", "queue", "group", "key", "id")
        click.echo(json.dumps([{name: getattr(step, name) for name in fields} for step in steps]))
        return
    if not asks:
        _list(steps)
    done = f"Reset {key} in {queue}. It has forgotten {_counted(steps)}, which may run again."
    click.echo(inert(_would_forget(steps) if dry_run else done))


def _would_forget(steps: "list[shardq.FlowStep]") -> str:
    return f"A reset would forget {_counted(steps)}, which may run again."


def _counted(steps: "list[shardq.FlowStep]") -> str:
    return f"{len(steps):,} {'step' if len(steps) == 1 else 'steps'}"


def _list(steps: "list[shardq.FlowStep]") -> None:
    names = [inert(step.name) for step in steps[:_STEPS_SHOWN]]
    for name, step in zip(names, steps, strict=False):
        state = "open" if step.state == "pending" else step.state
        click.echo(f"{name:{max(map(len, names))}}  {step.kind:5}  {state}")
    if more := len(steps) - len(names):
        click.echo(f"and {more:,} more; --json lists all")
