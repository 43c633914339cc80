"""What a child process does: run the start hooks, then one call at a time, then the stop hooks.

The worker sends ("call", handler's index, tasks, traced) or ("stop",). The child sends ("ready",)
or ("failed", error) once, and for each call ("done", settlements and errors, resident bytes).
It may send ("progress" or "output", lease token, data) and ("stop worker", abandon) in between.
"""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import copy_context

from shardq._model import tracing
from shardq._model.outcomes import describe
from shardq._model.task import Task
from shardq._transport.runtimes import finish
from shardq._worker.context import CallContexts
from shardq._worker.failures import error_in
from shardq._worker.handler import Handler, settlements_for
from shardq._worker.hooks import Hooks
from shardq._worker.memory import resident_bytes
from shardq._worker.processes.channel import ChildChannel
from shardq._worker.processes.fork_server import flush_output
from shardq._worker.processes.interruption import Interruption
from shardq._worker.registry import enter_lasting
from shardq._worker.tracebacks import Portable, to_portable
from shardq.v1 import task_pb2


def serve_calls(channel: ChildChannel, handlers: Sequence[Handler], hooks: Hooks) -> None:
    def send_progress(task: Task) -> None:
        channel.send("progress", task.message.lease_token, task.raw_progress)

    def send_output(task: Task, data: bytes) -> None:
        task.emitted.admit(len(data))
        channel.send("output", task.message.lease_token, data)

    context, lasting, interruption = copy_context(), AsyncExitStack(), Interruption()
    ours = [each for each in handlers if each.in_child_process]
    # Under gevent the parent's loop is still marked as running in this thread.
    asyncio._set_running_loop(None)  # noqa: SLF001  (It has no public twin.)
    with asyncio.Runner() as runner, suppress(EOFError, ConnectionError):
        try:
            runner.run(hooks.start(), context=context)
            runner.run(enter_lasting(ours, lasting), context=context)
        except BaseException as error:
            channel.send("failed", describe(error))
            return
        contexts = context.run(
            CallContexts, [it.propagated for it in ours], runner.get_loop(), is_idle=True
        )
        if any(each.providers for each in ours):
            interruption.listen()
        channel.send("ready")
        while (message := channel.receive())[0] == "call":
            _, index, encoded, traced = message
            handler = handlers[index]
            tasks = [
                Task(task_pb2.Task.FromString(each), handler.decoder, send_progress, send_output)
                for each in encoded
            ]
            call = interruption.during(handler.perform(tasks, traced), tasks, handler.is_async)
            if handler.is_async:
                outcomes = runner.run(call, context=contexts.new())
            else:
                outcomes = contexts.new().run(finish, call)
            settlements = _encoded(tasks, outcomes)
            flush_output()
            channel.send("done", settlements, resident_bytes())
        runner.run(lasting.aclose(), context=context)
        runner.run(hooks.stop(), context=context)
        _flush_spans()


def _encoded(tasks: list[Task], outcomes: list[object]) -> list[tuple[bytes, Portable | None]]:
    errors: dict[Task, Portable] = {}

    def note(task: Task, outcome: object, sent: task_pb2.Fail) -> None:
        errors[task] = to_portable(error_in(outcome, sent))

    settlements = settlements_for(tasks, outcomes, note)
    return [
        (settlement.SerializeToString(), errors.get(task))
        for task, settlement in zip(tasks, settlements, strict=True)
    ]


def _flush_spans() -> None:
    """The process ends without running exit handlers."""
    if tracing.is_on():
        provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
        flush: Callable[[], object] = getattr(provider, "force_flush", lambda: None)
        flush()
