"""The commands for queues and their settings."""

from collections.abc import Iterator
from copy import deepcopy
from datetime import timedelta
from typing import Any

import click

from shardq._cli import consent
from shardq._cli.consent import ask_first, yes_option
from shardq.protocol.settings import ERASING, UNCOUNTED, settings_of
from shardq.v1 import admin_service_pb2 as admin
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.commands.operation import follow, no_wait
from shardq_cli.connection import NeedsUpgrade
from shardq_cli.queue_options import queue_settings, update_of
from shardq_cli.showing.json_output import print_json
from shardq_cli.showing.text import print_fields, say, suggestion
from shardq_cli.showing.values import fields_of, word
from shardq_cluster.values.side_effects import STOPS_RELATIVES
from shardq_cluster.values.typed_times import rough_span
from shardq_cluster.values.words import counted

_MINUTE_COUNTS = "enqueued", "completed", "failed", "died", "pending", "due", "leased", "dead"


@client_command()
@click.option("--prefix", help="Only names that start with this.")
@options.limit
def queues(cli: Cli, prefix: str | None, limit: int | None) -> None:
    """List the queues, with their counts."""

    def found() -> Iterator[admin.GetQueueResponse]:
        for page in cli.pages(admin.ListQueuesRequest(prefix=prefix or "")):
            for each in page.queues:
                cli.unreachable_shards.update(page.stats[each.name].unreachable_shards)
                yield admin.GetQueueResponse(queue=each, stats=page.stats[each.name])

    cli.show_all(found(), _row, "queues", limit)


def _row(found: admin.GetQueueResponse) -> dict[str, str]:
    stats = found.stats
    counts = ("pending", "due", "leased", "parked", "done", "dead", "consumers", "deliverable")
    row = {"queue": found.queue.name} | {name: word(stats, name) for name in counts}
    row["due"] += "+" * stats.due_is_lower_bound
    overdue = stats.HasField("oldest_due_age")
    row["oldest due"] = rough_span(stats.oldest_due_age.ToTimedelta()) if overdue else ""
    return row | {"blocked by": word(stats, "blocked_by")}


@click.group()
def queue() -> None:
    """Show, configure, pause or delete a queue, or see its history."""


@client_command(parent=queue)
@click.argument("name")
def show(cli: Cli, name: str) -> None:
    """Show a queue's counts and settings."""
    found = cli.ask(admin.GetQueueRequest(name=name))
    cli.unreachable_shards.update(found.stats.unreachable_shards)
    if cli.json:
        print_json(found)
        return
    print_fields((label, text) for label, text in _row(found).items() if text)
    say()
    print_fields(fields_of(found.queue, "name"))


@client_command(parent=queue)
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--last", type=options.DURATION, help="How far back, up to 1d. Default 1h.")
def history(cli: Cli, names: tuple[str, ...], last: timedelta | None) -> None:
    """Show each minute's events, and the depth and wait at its end. Several queues are summed."""
    request = admin.GetQueueHistoryRequest(queues=names)
    if last is not None:
        request.span.FromTimedelta(last)
    minutes = cli.ask(request).minutes
    if not any(getattr(minute, count) for minute in minutes for count in _MINUTE_COUNTS):
        # A mistyped name must not look like a quiet queue.
        for name in names:
            cli.ask(admin.GetQueueRequest(name=name))
    cli.show_all(minutes, _minute_row, "minutes", limit=0)


def _minute_row(minute: admin.QueueMinute) -> dict[str, str]:
    row = {"minute": f"{minute.start_time.ToDatetime():%Y-%m-%dT%H:%MZ}"}
    row |= {name: word(minute, name) for name in _MINUTE_COUNTS}
    row["due"] += "+" * minute.due_is_lower_bound
    row["peak"] = word(minute, "peak_pending")
    row["oldest due"] = rough_span(minute.oldest_due_age.ToTimedelta()) if minute.due else ""
    return row if minute.known else row | {"enqueued": "unknown"}


@client_command("set", parent=queue)
@click.argument("name")
@queue_settings
@click.option(
    "--reset",
    metavar="SETTING",
    multiple=True,
    help="Return a setting, such as rate-limit or breaker, to its default. May be repeated.",
)
@yes_option
def set_settings(cli: Cli, name: str, reset: tuple[str, ...], yes: bool, **typed: Any) -> None:
    """Change a queue's settings, creating it if need be.

    Settings that are not named keep their values. It asks first if a shorter retention or idle
    expiry would erase tasks.

    \b
    shardq queue set remind --max-attempts 5 --retention 7d --reset rate-limit
    """
    chosen, mask = update_of(
        admin.Queue.DESCRIPTOR, typed, list(map(_setting_named, reset)), "setting"
    )
    request = admin.UpdateQueueRequest(queue=admin.Queue(name=name, **chosen), update_mask=mask)
    if set(mask.paths) & set(ERASING):
        ask_first(*_erasures(cli, request), yes=yes)
    cli.show(cli.ask(request).queue)


def _erasures(cli: Cli, request: admin.UpdateQueueRequest) -> list[str]:
    trial = deepcopy(request)
    trial.dry_run = True
    try:
        return [erasure.summary for erasure in cli.ask(trial).erasures]
    except NeedsUpgrade:
        return [UNCOUNTED]


def _setting_named(text: str) -> str:
    known = {
        path.partition(".")[0].replace("_", "-"): path.partition(".")[0]
        for path, _ in settings_of()
    }
    known["per-tenant-breaker"] = "per_tenant.breaker"
    if text.replace("_", "-") not in known:
        hint = suggestion(text, known) or f" They are: {', '.join(known)}."
        raise click.UsageError(f"{text!r} is not a setting.{hint}")
    return known[text.replace("_", "-")]


@client_command(parent=queue)
@click.argument("name")
def pause(cli: Cli, name: str) -> None:
    """Stop delivering a queue's tasks; it still accepts them."""
    cli.confirm(_set_paused(cli, name, True), f"Paused {name}.")


@client_command(parent=queue)
@click.argument("name")
def resume(cli: Cli, name: str) -> None:
    """Deliver a paused queue's tasks again."""
    cli.confirm(_set_paused(cli, name, False), f"Resumed {name}.")


def _set_paused(cli: Cli, name: str, paused: bool) -> Any:
    # A mistyped name must fail, not create a queue while the real one runs on.
    cli.ask(admin.GetQueueRequest(name=name))
    return cli.ask(admin.UpdateQueueRequest(queue=admin.Queue(name=name, paused=paused))).queue


@client_command(parent=queue)
@click.argument("name")
@yes_option
@no_wait
def delete(cli: Cli, name: str, yes: bool, no_wait: bool) -> None:
    """Erase a queue, with its settings and all its tasks."""
    if not yes:
        stats = cli.ask(admin.GetQueueRequest(name=name)).stats
        is_spent = not (_unfinished(stats) or stats.unreachable_shards)
        ask_first(*_losses(name, stats), yes=is_spent and not consent.has_terminal())
    follow(cli, cli.ask(admin.DeleteQueueRequest(name=name)).operation, no_wait)


def _unfinished(stats: admin.QueueStats) -> int:
    return stats.pending + stats.leased + stats.parked + stats.dead


def _losses(name: str, stats: admin.QueueStats) -> list[str]:
    counts = {
        "unfinished task": _unfinished(stats),
        "done or cancelled task": stats.done + stats.cancelled,
    }
    losses = [counted(count, noun) for noun, count in counts.items() if count]
    losses += ["the tasks on shards that are out of reach"] * bool(stats.unreachable_shards)
    sentences = [f"This erases {name}, with {' and '.join(losses)}."] if losses else []
    return sentences + [STOPS_RELATIVES] * bool(_unfinished(stats) or stats.unreachable_shards)
