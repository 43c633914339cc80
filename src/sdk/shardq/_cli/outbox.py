"""`shardq outbox`: the calls that applications write in their own transactions."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

import shardq
from shardq._cli import consent
from shardq._cli.consent import ask_first, yes_option
from shardq._cli.exits import Exit, Failure
from shardq._cli.options import json_option, metrics_address, metrics_option, target_option
from shardq._cli.terminal import inert
from shardq.protocol.addresses import CUT_PASSWORD, has_cut_password

if TYPE_CHECKING:
    from shardq._relay.relay import Relay
    from shardq._relay.storage import Storage
    from shardq._relay.store import Store

_VARIABLE = "SHARDQ_OUTBOX"


def _postgres(*, required: bool = True) -> Callable[[Any], Any]:
    return click.option(
        "--postgres",
        metavar="DSN",
        envvar=_VARIABLE,
        required=required,
        help=f"The application's database. Default: {_VARIABLE}.",
    )


def _chosen(command: Callable[..., None]) -> Callable[..., None]:
    ids = click.argument("ids", nargs=-1, metavar="[ID]...", type=click.IntRange(1, 2**63 - 1))
    return ids(click.option("--all", "every", is_flag=True, help="Every refused call.")(command))


@click.group()
def outbox() -> None:
    """Enqueue inside an application's own transactions."""


@outbox.command()
@_postgres(required=False)
@click.option(
    "--sql", is_flag=True, help="Print the SQL, for your own migrations, and run nothing."
)
def init(postgres: str | None, sql: bool) -> None:
    """Create or upgrade the schema `shardq`. It is safe to repeat."""
    from shardq._client.outbox import schema

    if sql:
        click.echo(schema.script(), nl=False)
        return
    if postgres is None:
        raise click.UsageError("Give --postgres DSN, or --sql.")
    with _opened(postgres, check=False) as store:
        store.query(schema.script())
        click.echo(f"The outbox is ready, at version {store.version()}.")


@outbox.command()
@_postgres()
@metrics_option
@target_option
def relay(postgres: str, metrics: str | None, target: str | None) -> None:
    """Forward committed calls to the cluster.

    Several may run: one forwards, and the others stand by. SIGTERM or Ctrl-C hands over and
    exits 0.
    """
    from shardq._cli.exporting import exporting
    from shardq._cli.logs import DefaultLogging
    from shardq._relay.log import log
    from shardq._relay.sending import probe
    from shardq._worker.signals import handling_stop_signals

    address = metrics_address(metrics)
    make_relay = relay_maker(postgres)
    with shardq.Client(target) as client:
        try:
            probe(client.caller, 1)
        except (shardq.InvalidArgument, shardq.Unauthenticated) as error:
            raise Failure(str(error), Exit.USAGE) from None
        except shardq.Error:
            pass  # The relay says so, and waits for the cluster.
    running = make_relay(client)
    DefaultLogging().attach()
    signals = 0

    def on_signal(*_: object) -> None:
        nonlocal signals
        signals += 1
        if signals > 1:
            raise KeyboardInterrupt
        running.stop()

    with exporting(address, "relay"), handling_stop_signals(on_signal):
        log.info("standing by for the outbox's lease")
        running.run()


@outbox.command()
@_postgres()
@json_option
def status(postgres: str, as_json: bool) -> None:
    """Show the backlog, its age, and the calls that are held or refused."""
    # A standby can say that too.
    with _opened(postgres, target_session_attrs="any") as store:
        click.echo(describe(store, as_json, "shardq outbox relay"))


def describe(store: "Storage", as_json: bool, relay_command: str) -> str:
    counts, held, refused = store.counts(), store.held_by_destination(), store.latest_refused()
    if as_json:
        return json.dumps({**asdict(counts), "most_held": held, "latest_refused": refused})
    age = f", the oldest from {counts.oldest_age_seconds:,.1f} s ago" if counts.backlog else ""
    lines = [
        f"Relay:      {counts.relay or f'none; start one with `{relay_command}`'}",
        *([f"  It cannot forward: {counts.relay_trouble}"] if counts.relay_trouble else []),
        f"Backlog:    {counts.backlog:,}{age}",
        f"Forwarded:  {counts.forwarded:,}",
        f"Dropped:    {counts.dropped:,}",
        f"Held:       {counts.held:,}",
        *(f"  {each['destination']}: {each['calls']:,}; {each['reason']}" for each in held),
        f"Refused:    {counts.refused:,}",
        *(
            f"  {each['id']}: {each['action']} {each['queue']} {each['key']!r}; {each['reason']}"
            for each in refused
        ),
    ]
    if counts.refused > len(refused):
        lines.append(f"  And {counts.refused - len(refused):,} earlier ones.")
    return "\n".join(map(inert, lines))


@outbox.command()
@_chosen
@_postgres()
def retry(ids: tuple[int, ...], every: bool, postgres: str) -> None:
    """Put refused calls back in the outbox, after those that wait."""
    check_choice(ids, every)
    with _opened(postgres) as store:
        change_refused(store, "retry", ids, every, click.echo)


@outbox.command()
@_chosen
@yes_option
@_postgres()
def discard(ids: tuple[int, ...], every: bool, yes: bool, postgres: str) -> None:
    """Delete refused calls."""
    check_choice(ids, every)
    with _opened(postgres) as store:
        if every:
            ask_before_discarding_all(store, yes)
        change_refused(store, "discard", ids, every, click.echo)


def ask_before_discarding_all(store: "Storage", yes: bool) -> None:
    if not yes and consent.has_terminal() and (count := store.counts().refused):
        ask_first(f"This erases {count:,} refused {'call' if count == 1 else 'calls'}.", yes=False)


def check_choice(ids: tuple[int, ...], every: bool) -> None:
    if bool(ids) == every:
        raise click.UsageError("Give either ids, as the status shows them, or --all.")


def change_refused(
    store: "Storage", action: str, ids: tuple[int, ...], every: bool, say: Callable[[str], None]
) -> None:
    if action == "retry":
        verb, count = "Put back", store.retry_refused(ids, every=every)
    else:
        verb, count = "Discarded", store.discard_refused(ids, every=every)
    say(f"{verb} {count:,} {'call' if count == 1 else 'calls'}.")
    if count < len(set(ids)):
        raise Failure(f"No refused call has {len(set(ids)) - count} of these ids.", Exit.NOT_FOUND)


def relay_maker(dsn: str) -> "Callable[[shardq.Client], Relay]":
    """Fails if waiting would not help. A database that is out of reach may yet come up."""
    from shardq._relay.relay import Relay
    from shardq._relay.store import connect_to

    try:
        with _opened(dsn):
            pass
    except Failure as failure:
        if failure.exit_code != Exit.UNAVAILABLE:
            raise
    return partial(Relay, partial(connect_to, dsn))


@contextmanager
def _opened(dsn: str, *, check: bool = True, **defaults: str) -> Iterator["Store"]:
    if not find_spec("psycopg"):
        raise Failure(
            "The outbox needs psycopg, which is in the client package's extra `outbox`. "
            "From a clone: pip install './src/sdk[outbox]'",
            Exit.USAGE,
        )
    import psycopg

    from shardq._client.outbox import schema
    from shardq._relay.store import Store, connect_to, parse_dsn

    if has_cut_password(dsn):
        raise Failure(f"The DSN {CUT_PASSWORD}.", Exit.USAGE)
    try:
        parse_dsn(dsn)
    except psycopg.Error:
        # The library's message may quote a password.
        message = "The DSN is neither postgresql://USER@HOST/DATABASE nor host=... dbname=..."
        raise Failure(message, Exit.USAGE) from None
    try:
        with connect_to(dsn, **defaults) as connection:
            store = Store(connection)
            if check:
                schema.check_version(store.version())
            yield store
    except shardq.FailedPrecondition as error:
        raise Failure(f"{str(error)[0].upper()}{str(error)[1:]}.", Exit.USAGE) from None
    except psycopg.OperationalError as error:
        raise Failure(f"Postgres is out of reach: {error}", Exit.UNAVAILABLE) from None
    except psycopg.Error as error:
        raise Failure(f"Postgres answered: {error.diag.message_primary or error}") from None
