"""What every client command has: a connection, and a choice between tables and JSON."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import timedelta
from typing import Any

import click
from google.protobuf.message import Message

from shardq._cli.exits import Exit, Failure
from shardq.v1.admin_service_pb2 import GetQueueRequest
from shardq_cli.connection import Missing, RouterCalls, timed_out
from shardq_cli.options import checked_text
from shardq_cli.showing.json_output import print_json, print_json_array
from shardq_cli.showing.text import note, print_fields, print_table, say
from shardq_cli.showing.values import fields_of

_PAGE_SIZE = 1000
_ROWS_FOR_PEOPLE = 100


class Cli(RouterCalls):
    def __init__(self, target: str | None, json: bool) -> None:
        super().__init__(target)
        self.json = json
        self.unreachable_shards: set[str] = set()

    def listed(self, request: Any, field: str) -> Iterator[Any]:
        """The entries in this field of every page."""
        return (each for page in self.pages(request) for each in getattr(page, field))

    def pages(self, request: Any) -> Iterator[Any]:
        request.page_size = request.page_size or _PAGE_SIZE
        while True:
            page = self.ask(request)
            self.unreachable_shards.update(getattr(page, "unreachable_shards", ()))
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def show(self, message: Message) -> None:
        if self.json:
            print_json(message)
        else:
            print_fields(fields_of(message))

    def confirm(self, answer: Any, sentence: str) -> None:
        if self.json:
            print_json(answer)
        elif sentence:
            say(sentence)

    def show_all(
        self,
        found: Iterable[Any],
        row: Callable[[Any], dict[str, str]],
        noun: str,
        limit: int | None,
        queue: str = "",
    ) -> None:
        """`queue` is the one that was searched, which may have been mistyped."""
        if limit is None:
            limit = 0 if self.json else _ROWS_FOR_PEOPLE
        rest = iter(found)
        shown = itertools.islice(rest, limit or None)
        if self.json:
            print_json_array(shown)
        elif rows := [row(each) for each in shown]:
            print_table(rows)
            if next(rest, None) is not None:
                note(f"There are more {noun} than these {limit:,}; --limit 0 lists all.")
        else:
            note(f"There is no queue {queue}." if self._is_unknown(queue) else f"No {noun}.")

    def _is_unknown(self, queue: str) -> bool:
        try:
            if queue and not self.unreachable_shards:
                self.ask(GetQueueRequest(name=queue))
        except Failure as failure:
            return isinstance(failure, Missing)
        return False

    def show_listing(
        self, request: Any, field: str, row: Callable[[Any], dict[str, str]], limit: int | None
    ) -> None:
        self.show_all(self.listed(request, field), row, field, limit)

    def require_every_shard(self) -> None:
        """A script must not take part of an answer for all of it."""
        if self.unreachable_shards:
            names = ", ".join(sorted(self.unreachable_shards))
            raise Failure(f"This is incomplete. Shards out of reach: {names}.", Exit.UNAVAILABLE)


def client_command(
    name: str | None = None, parent: click.Group | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command of a function that takes a Cli first."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(target: str | None, json: bool, **arguments: Any) -> None:
            target = target or click.get_current_context().find_root().params.get("target")
            _check_texts([target, *arguments.values()])
            try:
                with closing(Cli(target, json)) as cli:
                    function(cli, **arguments)
            except BrokenPipeError:
                raise
            except OSError as error:
                raise Failure(f"Cannot read or write: {error.strerror or error}.") from None
            cli.require_every_shard()

        command = (parent.command if parent else click.command)(name)(run)
        command.params += [
            click.Option(["--json"], is_flag=True, help="Print JSON, for scripts."),
            click.Option(
                ["--target"],
                metavar="ADDRS",
                help="Routers, with commas between. Default: SHARDQ_TARGET or 127.0.0.1:7470.",
            ),
        ]
        return command

    return decorate


def _check_texts(values: Iterable[Any]) -> None:
    try:
        for value in values:
            if isinstance(value, str):
                checked_text(value)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def polling(timeout: timedelta | None = None, complaint: str = "") -> Iterator[None]:
    """Yields at once, then at growing intervals of up to a second, until the timeout."""
    start, pause = time.monotonic(), 0.05
    while True:
        yield
        if timeout is not None and time.monotonic() - start >= timeout.total_seconds():
            raise timed_out(complaint, timeout)
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
