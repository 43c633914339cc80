"""The command that shows what a task has emitted."""

import json
from collections.abc import Iterator
from typing import Any

import click

from shardq.v1.task_service_pb2 import OutputItem, ReadOutputRequest
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.commands.task import hinting_at_groups
from shardq_cli.showing.text import note, say

_POLL_SECONDS = 20


@client_command()
@options.task_name
@click.option("--follow", "-f", is_flag=True, help="Go on until the task ends.")
@click.option(
    "--after",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="NUMBER",
    help="Only the items after this one.",
)
def output(cli: Cli, follow: bool, after: int, **name: Any) -> None:
    """Print what a task has emitted, an item to a line.

    \b
    shardq output answer question-7 --follow
    """
    request = ReadOutputRequest(after=after, **name)
    request.wait.seconds = _POLL_SECONDS if follow else 0
    delivery = 0
    with hinting_at_groups(cli, name):
        for item in _items(cli, request, follow):
            value = _on_one_line(item)
            if cli.json:
                numbers = {each: getattr(item, each) for each in ("number", "attempt", "delivery")}
                say(f'{json.dumps(numbers)[:-1]}, "value": {value}}}')
                continue
            if item.delivery != delivery and (delivery or item.attempt > 1):
                note(f"Attempt {item.attempt}:")
            delivery = item.delivery
            say(value)
    if not (delivery or cli.json):
        note("No output.")


def _items(cli: Cli, request: ReadOutputRequest, follow: bool) -> Iterator[OutputItem]:
    while True:
        page = cli.wait(request, None, "") if follow else cli.ask(request)
        yield from page.items
        if page.ended or not (follow or page.next_after < page.last_number):
            return
        request.after, request.output_id = page.next_after, page.output_id


def _on_one_line(item: OutputItem) -> str:
    """Still JSON, with every digit of its numbers, and nothing that could steer a terminal."""
    text = item.value.decode().translate(str.maketrans("\r\n\t", "   "))
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
