"""`shardq why`: what keeps a task, or a queue's tasks, from running."""

from contextlib import suppress

import click

from shardq._cli.exits import Failure
from shardq.v1 import task_pb2 as api
from shardq.v1.admin_service_pb2 import ExplainQueueRequest, GetQueueRequest
from shardq.v1.task_service_pb2 import ExplainTaskRequest
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.commands.task import hinting_at_groups
from shardq_cli.showing.json_output import print_json, print_json_array
from shardq_cli.showing.shell import command_line
from shardq_cli.showing.text import note, print_fields, say
from shardq_cli.showing.values import word
from shardq_cluster.format.records import CHAINS

_SETTINGS = {
    api.WAIT_REASON_RATE_LIMIT: "rate_limit",
    api.WAIT_REASON_MAX_LEASED: "max_leased",
}


@client_command()
@click.argument("queue")
@click.argument("key", type=options.TEXT, required=False)
@click.option("--group", help="The task's group, if it has one.")
def why(cli: Cli, queue: str, key: str | None, group: str | None) -> None:
    """Say why a task is not running, and what would let it.

    It follows the task in front, or a workflow's open steps, to where the work is stuck. Without
    KEY it explains the tasks of the queue that have waited longest.
    """
    if key:
        with hinting_at_groups(cli, {"queue": queue, "key": key}):
            answer = cli.ask(ExplainTaskRequest(queue=queue, key=key, group=group or ""))
        if cli.json:
            print_json(answer.explanation)
        else:
            _print(cli, answer.explanation)
    elif group:
        raise click.UsageError("--group goes with a key.")
    else:
        answer = cli.ask(ExplainQueueRequest(name=queue))
        if cli.json:
            print_json_array(answer.explanations)
        elif not answer.explanations:
            note(f"No task of {queue} is due or parked.")
        for index, explanation in enumerate([] if cli.json else answer.explanations):
            if index:
                say()
            _print(cli, explanation)
    cli.unreachable_shards.update(answer.unreachable_shards)


def _print(cli: Cli, explanation: api.Explanation) -> None:
    lines = [(word(cause, "reason") or "unknown", cause.message) for cause in explanation.causes]
    if command := _way_out(cli, explanation.causes[-1]):
        lines.append(("try", command))
    print_fields(lines)


def _is_paused(cli: Cli, queue: str) -> bool:
    """A queue that is being deleted has the same reason, and no way out."""
    with suppress(Failure):
        return bool(cli.ask(GetQueueRequest(name=queue)).queue.paused)
    return False


def _way_out(cli: Cli, cause: api.WaitCause) -> str:
    if cause.queue == CHAINS:
        return command_line("chain show", [cause.key], resource=cause.group) if cause.key else ""
    kind, owner = ("tenant", [cause.tenant]) if cause.of_tenant else ("queue", [])
    reschedule = command_line("reschedule", [cause.queue, cause.key], group=cause.group)
    match cause.reason:
        case api.WAIT_REASON_QUEUE_PAUSED if not _is_paused(cli, cause.queue):
            return ""
        case api.WAIT_REASON_QUEUE_PAUSED | api.WAIT_REASON_TENANT_PAUSED:
            return command_line(f"{kind} resume", [cause.queue, *owner])
        case api.WAIT_REASON_RATE_LIMIT | api.WAIT_REASON_MAX_LEASED:
            setting = {_SETTINGS[cause.reason]: "N"}
            return command_line(f"{kind} set", [cause.queue, *owner], **setting)
        case api.WAIT_REASON_BREAKER:
            tenant = cause.tenant * cause.of_tenant
            return command_line("errors", [cause.queue], state="pending", tenant=tenant)
        case api.WAIT_REASON_NO_CONSUMER:
            return command_line("workers", [])
        case api.WAIT_REASON_BACKLOG:
            return command_line("workers", [cause.queue])
        case api.WAIT_REASON_NOT_DUE | api.WAIT_REASON_BACKOFF:
            return reschedule
        case api.WAIT_REASON_FINISHED if cause.state == api.TASK_STATE_DEAD:
            return reschedule
    return ""
