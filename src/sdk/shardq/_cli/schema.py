"""`shardq schema`: the types of a module's tasks, for programs in other languages."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

import shardq
from shardq._cli.exits import Exit, Failure

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


@click.command()
@click.argument("app", metavar="MODULE[:NAME]")
def schema(app: str) -> None:
    """Print the JSON Schema of each task's payload and result.

    It covers the shardq.Workers in a Python module, and the tasks that the module declares or
    imports; with NAME, only that one. It prints one object, by queue, and calls no router.
    """
    from shardq._cli.process import load_module

    # What the module prints must not end up in the schema's file.
    with redirect_stdout(sys.stderr):
        members = vars(load_module(app))
    name = app.partition(":")[2]
    try:
        schemas = _schemas_of([members.get(name)] if name else list(members.values()))
    except shardq.InvalidArgument as error:
        raise Failure(str(error), Exit.USAGE) from None
    if not schemas:
        raise Failure(f"{app} has no worker with tasks, and declares no task.", Exit.USAGE)
    click.echo(json.dumps(dict(sorted(schemas.items())), indent=2))


def _schemas_of(members: list[Any]) -> dict[str, Any]:
    """A worker's own types come before a declaration of its queue."""
    # isinstance would evaluate lazy objects, such as Django's settings.
    templates = [each for each in members if issubclass(type(each), shardq.TaskTemplate)]
    workers = [each for each in members if issubclass(type(each), shardq.Worker)]
    sources = {each.queue: each.signature for each in templates}
    for handler in (handler for worker in workers for handler in worker.registry.handlers):
        sources.update(dict.fromkeys(handler.queues, handler.description()))
    for source in sources.values():
        source.check()
    return {
        queue: {"payload": _DIALECT | it.payload_schema(), "result": _DIALECT | it.result_schema()}
        for queue, it in sources.items()
    }
