"""Sends the tasks of a JSON Lines file in batches, and accounts for every line."""

import io
import os
import stat
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

from shardq._cli.exits import Failure
from shardq.limits import MAX_BATCH
from shardq.v1.task_pb2 import NewTask
from shardq_cli import options
from shardq_cli.cli import Cli
from shardq_cli.connection import TooLarge
from shardq_cli.reading.lines import Line, read_lines
from shardq_cli.reading.listed_tasks import GroupTimes
from shardq_cli.reading.task_lines import task_from_fields, task_from_payload
from shardq_cli.showing.progress import progress_bar
from shardq_cli.showing.text import note
from shardq_cluster.values.words import counted

# Lines inherit headers from the command line, so their own size does not bound a batch.
_BATCH_BYTES = 8 << 20

# For each task: an outcome to count it under, and the reason if it was refused.
Results = list[tuple[str, str]]
Send = Callable[[list[NewTask]], Results]
# Completes a task, or refuses it with a ValueError.
Prepare = Callable[[NewTask], NewTask]

file_options = options.together(
    click.option(
        "--file",
        type=click.File("rb"),
        help="JSON Lines with a task on each line; - is standard input. "
        "The other options are defaults for the lines. It also takes what `tasks --json` prints.",
    ),
    click.option("--payloads", is_flag=True, help="With --file: each line is a payload."),
    click.option("--key-field", metavar="NAME", help="With --payloads: the field with the key."),
    click.option("--dry-run", is_flag=True, help="With --file: check the lines, send nothing."),
)


class Loader:
    def __init__(
        self,
        source: io.BufferedIOBase,
        parse: Callable[[str], NewTask],
        dry_run: bool,
        arrays: bool,
    ) -> None:
        self._arrays = arrays
        self._source = source
        self._parse = parse
        self._dry_run = dry_run
        self._counts: Counter[str] = Counter()
        self._first_unanswered: int | None = None

    def load(self, cli: Cli, prepare: Prepare, send: Send, outcomes: list[str]) -> None:
        """Good lines are sent even if others are bad. The counts are printed however it ends."""
        if self._dry_run:
            send, outcomes = lambda tasks: [("valid", "")] * len(tasks), ["valid"]
        self._counts.update(dict.fromkeys([*outcomes, "rejected"], 0))
        size, read = _size_of(self._source), 0
        try:
            with progress_bar() as advance:
                for lines, byte_count in read_lines(self._source, arrays=self._arrays):
                    self._load_lines(lines, prepare, send)
                    read += byte_count
                    advance(read, size, counted(self._counts.total(), "line"))
        except BaseException:
            if self._first_unanswered and not self._dry_run:
                note(
                    f"Stopped. Lines from {self._first_unanswered} on may not be stored; "
                    "those with keys are safe to send again."
                )
            raise
        finally:
            tally = [f"{count:,} {outcome}" for outcome, count in self._counts.items() if count]
            cli.confirm(self._counts, (", ".join(tally) or "No tasks") + ".")
        if rejected := self._counts["rejected"]:
            raise Failure(f"{counted(rejected, 'line')} rejected, as named above.")

    def _load_lines(self, lines: list[Line], prepare: Prepare, send: Send) -> None:
        batch: dict[int, NewTask] = {}
        size = 0
        for line in lines:
            self._first_unanswered = self._first_unanswered or line.number
            try:
                batch[line.number] = task = prepare(self._parse(line.text()))
                size += task.ByteSize()
            except ValueError as error:
                self._count(line.number, "rejected", str(error))
            if line is lines[-1] or len(batch) == MAX_BATCH or size > _BATCH_BYTES:
                results = _in_parts(send, list(batch.values())) if batch else []
                for number, result in zip(batch, results, strict=True):
                    self._count(number, *result)
                batch, size, self._first_unanswered = {}, 0, line.number + 1

    def _count(self, number: int, outcome: str, error: str) -> None:
        self._counts[outcome] += 1
        if error:
            note(f"line {number}: {error}")


def sort_options(
    file: io.BufferedIOBase | None,
    payloads: bool,
    key_field: str | None,
    dry_run: bool,
    **typed: Any,
) -> tuple[dict[str, Any], Loader | None]:
    """The fields of a task, and a loader if there is a file."""
    fields = options.given(typed)
    if not file:
        if payloads or key_field or dry_run:
            raise click.UsageError("--payloads, --key-field and --dry-run go with --file.")
        return fields, None
    if "key" in fields or "payload" in fields:
        raise click.UsageError("With --file, keys and payloads come from its lines.")
    if payloads or key_field:
        parse = partial(task_from_payload, defaults=fields, key_field=key_field)
        return fields, Loader(file, parse, dry_run, arrays=False)
    parse = partial(task_from_fields, defaults=fields, group_times=GroupTimes())
    return fields, Loader(file, parse, dry_run, arrays=True)


def _in_parts(send: Send, tasks: list[NewTask]) -> Results:
    try:
        return send(tasks)
    except TooLarge as refusal:
        if half := len(tasks) // 2:
            return _in_parts(send, tasks[:half]) + _in_parts(send, tasks[half:])
        return [("rejected", refusal.message)]


def _size_of(source: io.BufferedIOBase) -> int | None:
    with suppress(OSError):
        status = os.fstat(source.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_size
    return None
