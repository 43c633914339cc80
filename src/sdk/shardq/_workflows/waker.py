"""What a delivery of a workflow does."""

from typing import Any

from shardq._client.appends import store_all
from shardq._client.functions.function import HasClient
from shardq._client.functions.signature import Signature
from shardq._consumer.log import log
from shardq._model import propagation
from shardq._model.outcomes import Done, NotNow, RunAgain, describe, uncaught
from shardq._model.steps import StepFailed
from shardq._model.task import Task
from shardq._model.times import on_cluster_clock
from shardq._workflows.driver import Ended, drive
from shardq._workflows.flow import Flow
from shardq._workflows.records import Records
from shardq._workflows.replay import Replay
from shardq._workflows.spawning import start_and_wait, start_leftovers
from shardq._workflows.waits import SignalTimeout, Wait
from shardq.errors import DeadlineExceeded, NotFound, Unavailable


class Waker:
    """The handler of one workflow."""

    def __init__(self, worker: HasClient, signature: Signature, records: Records) -> None:
        self.signature = signature
        self.records = records
        self._worker = worker
        self._reads_cluster_clock = False

    async def __call__(self, task: Task) -> object:
        client, message = self._worker.client.async_twin(), task.message
        replay = None
        try:
            async with self.records.use(message, client) as record:
                replay = Replay(record, message)
                stop = await self.replay(task, replay)
                steps = (step.task for step, _ in replay.unsent.values() if step.HasField("task"))
                propagation.stamp(client.caller.propagated, steps)
                # Once its steps are started, no later pass will emit this again.
                await store_all(client.caller, [task])
                if isinstance(stop, Ended):
                    await start_leftovers(replay, message, client, _is_success(stop))
                else:
                    waiting = await start_and_wait(replay, stop, message.lease_token, client)
        except (Unavailable, DeadlineExceeded, NotFound) as error:
            if replay and error is replay.fault:
                raise
            return _later(task, error)
        if isinstance(stop, Ended):
            return self._outcome_of(stop, replay)
        self.records.keep(message, record)
        return waiting

    async def replay(self, task: Task, replay: Replay) -> Ended | Wait[Any]:
        outer, on_emit = on_cluster_clock.set(self._reads_cluster_clock), task.on_emit

        def emit_once(task: Task, data: bytes) -> None:
            if not (replay.is_over or replay.is_check or replay.was_here()):
                on_emit(task, data)

        task.on_emit = emit_once
        try:
            return await drive(self.signature.call(task.payload, Flow(replay)), replay)
        finally:
            # A later run may sleep until a time that an earlier one has worked out.
            self._reads_cluster_clock |= on_cluster_clock.get()
            on_cluster_clock.reset(outer)
            task.on_emit = on_emit

    def _outcome_of(self, ended: Ended, replay: Replay) -> object:
        error = ended.error
        if error is None or isinstance(error, Done):
            return self.signature.encode_result(error or ended.result)
        is_step = isinstance(error, StepFailed) and error.step.kind == "task"
        replay.explain(error, error.step.name if is_step else "")  # type: ignore[attr-defined]
        if isinstance(error, StepFailed | SignalTimeout):
            # Another attempt would read the same record and end the same way.
            return uncaught(describe(error), error)
        raise error


def _is_success(ended: Ended) -> bool:
    outcome = ended.error or ended.result
    return isinstance(outcome, Done | RunAgain) or not isinstance(outcome, BaseException)


def _later(task: Task, error: Exception) -> NotNow:
    """The cluster's trouble does not cost the workflow an attempt."""
    log.warning("workflow %r in %s is handed back: %s", task.key, task.queue, error)
    return NotNow()
