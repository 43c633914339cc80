"""The commands that make tasks."""

import os
import secrets
import stat
import sys
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import click

from shardq._cli.exits import Exit, Failure
from shardq.limits import LARGEST_PAYLOAD_BYTES
from shardq.v1 import task_service_pb2 as service
from shardq.v1.task_pb2 import DEAD_REASON_EXPIRED, NewTask
from shardq_cli import options
from shardq_cli.cli import Cli, client_command
from shardq_cli.commands.task import require_done
from shardq_cli.connection import timed_out
from shardq_cli.loading import Results, file_options, sort_options
from shardq_cli.showing.json_output import print_json
from shardq_cli.showing.text import note, print_bytes
from shardq_cli.showing.values import word

# A router waits 5 s for a shard each time, so these outlast a takeover.
_TRIES = 3


@client_command()
@click.argument("queue", required=False)
@options.new_task
@file_options
def enqueue(cli: Cli, **typed: Any) -> None:
    """Enqueue a task, or one for each line of a file.

    PAYLOAD is sent as typed; Python workers expect JSON. With --file, bad lines are named by
    number and the good ones are still enqueued.

    \b
    shardq enqueue remind '{"invoice": 81}' --key invoice-81 --delay 3d
    shardq enqueue remind --file tasks.jsonl

    \b
    A line of the file, in which every field is optional:
    {"key": "invoice-81", "payload": {"invoice": 81}, "delay": "3d"}
    """
    fields, loader = sort_options(**typed)
    if loader:
        outcomes = ["created", "duplicate", "replaced"]
        loader.load(cli, _ready, partial(_enqueue_batch, cli), outcomes)
        return
    if "queue" not in fields:
        raise click.UsageError("Name a queue.")
    task = _typed_task(fields)
    [result] = cli.ask(service.EnqueueRequest(tasks=[task])).results
    if not fields.get("key"):
        # Only our own retry can have met a key that we made.
        result.outcome = service.ENQUEUE_OUTCOME_CREATED
    outcome, state = word(result, "outcome"), word(result, "state")
    sentence = f"{outcome.capitalize()} {task.key} in {task.queue}."
    if result.outcome == service.ENQUEUE_OUTCOME_DUPLICATE:
        sentence = f"Duplicate: {task.key} in {task.queue} exists and is {state}. Nothing changed."
    name = {"queue": task.queue, "group": task.group, "key": task.key}
    cli.confirm(name | {"outcome": outcome, "state": state}, sentence)


def _enqueue_batch(cli: Cli, tasks: list[NewTask]) -> Results:
    results: dict[int, service.EnqueueResult] = {}
    unsure = list(range(len(tasks)))
    for _ in range(_TRIES):
        request = service.EnqueueRequest(tasks=[tasks[at] for at in unsure], allow_partial=True)
        results.update(zip(unsure, cli.ask(request).results, strict=True))
        if not (unsure := [at for at in unsure if results[at].retryable]):
            return [(word(result, "outcome"), result.error) for result in results.values()]
    # Going on would let later lines overtake these in their groups.
    raise Failure(results[unsure[0]].error, Exit.UNAVAILABLE)


@client_command()
@click.argument("topic")
@options.new_task
@file_options
@click.option("--allow-unrouted", is_flag=True, help="Succeed even if no queue wants the topic.")
def publish(cli: Cli, topic: str, allow_unrouted: bool, **typed: Any) -> None:
    """Enqueue a task in every queue that wants a topic.

    It takes the options and the files of `enqueue`.

    \b
    shardq queue set billing --topics 'orders.*'
    shardq publish orders.paid '{"order": 7}' --key order-7
    """

    def send(tasks: list[NewTask]) -> list[str]:
        request = service.PublishRequest(topic=topic, tasks=tasks, allow_unrouted=allow_unrouted)
        return list(cli.ask(request).queues)

    def send_batch(tasks: list[NewTask]) -> Results:
        return [("published" if send(tasks) else "unrouted", "")] * len(tasks)

    fields, loader = sort_options(**typed)
    if loader:
        loader.load(cli, partial(_ready, for_topic=True), send_batch, ["published", "unrouted"])
        return
    task = _typed_task(fields, for_topic=True)
    queues = send([task])
    sentence = f"Published {task.key} to {', '.join(queues) or 'no queue'}."
    cli.confirm({"key": task.key, "queues": queues}, sentence)


@client_command()
@click.argument("queue")
@options.key
@options.task_content
@click.option(
    "--timeout",
    type=options.TIMEOUT,
    default="30s",
    show_default=True,
    help="Give up after this long; no attempt starts later.",
)
def call(cli: Cli, timeout: timedelta, **typed: Any) -> None:
    """Enqueue a task, wait for a worker, and print its result.

    It makes one attempt unless --max-attempts says otherwise. Calling again with the same --key
    prints the same result. Exits with 1 if the task dies, and 5 on a timeout.
    """
    fields = {"max_attempts": 1, "expire_time": datetime.now(UTC) + timeout} | options.given(typed)
    task = _typed_task(fields)
    complaint = f"{task.key} in {task.queue} has no result"
    finished = cli.wait(service.CallRequest(task=task), timeout, complaint).task
    if finished.dead_reason == DEAD_REASON_EXPIRED:
        raise timed_out(complaint, timeout)
    if cli.json:
        print_json(finished)
    else:
        print_bytes(finished.result)
    require_done(finished)


def _ready(task: NewTask, for_topic: bool = False) -> NewTask:
    """Checked by the router's own rules, and with a key, which makes retries safe."""
    from shardq_cluster.errors import Invalid
    from shardq_router.requests import validate

    if for_topic and task.queue:
        raise ValueError("a published task has no queue; the topic chooses")
    if not (for_topic or task.queue):
        raise ValueError('no queue; name one in the command, or as "queue" in each line')
    task.key = task.key or secrets.token_hex(16)
    if (size := len(task.payload)) > LARGEST_PAYLOAD_BYTES:
        raise ValueError(f"payload is {size} bytes, over 16 MiB, the most that max_payload can be")
    try:
        validate.check_options(task, task.ByteSize())
        validate.check_ref(NewTask(queue=task.queue or "topic", key=task.key, group=task.group))
    except Invalid as invalid:
        raise ValueError(str(invalid)) from None
    return task


def _typed_task(fields: dict[str, Any], for_topic: bool = False) -> NewTask:
    try:
        task = _ready(NewTask(**fields), for_topic)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if fields.keys() >= {"expire_time", "delay"}:
        fields = fields | {"due_time": datetime.now(UTC) + fields["delay"]}
    if fields.keys() >= {"expire_time", "due_time"} and fields["expire_time"] < fields["due_time"]:
        raise click.UsageError("It would expire before it is due; --expire counts from now.")
    if "payload" not in fields and _input_is_redirected():
        # Only a warning: in a `while read` loop, the input is the loop's.
        note("The payload is empty. To read standard input, add --payload-file - or --file -.")
    return task


def _input_is_redirected() -> bool:
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, AttributeError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
