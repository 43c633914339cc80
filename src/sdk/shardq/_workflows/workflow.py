"""What `@worker.workflow` makes, and what a delivery of one does."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from shardq._callables import is_async
from shardq._functions.function import HasClient, Wrapper
from shardq._functions.handle import async_twin
from shardq._outcomes import Done, Fail, NotNow, describe
from shardq._task import Task
from shardq._worker.log import log
from shardq._workflows.driver import Ended, drive
from shardq._workflows.flow import Flow
from shardq._workflows.pending import SignalTimeout
from shardq._workflows.record import Records
from shardq._workflows.replay import Replay
from shardq._workflows.spawning import start_and_wait, start_leftovers
from shardq._workflows.views import StepFailed
from shardq.errors import DeadlineExceeded, InvalidArgument, NotFound, Unavailable

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Workflow(Wrapper[P, R]):
    """It is enqueued, or run as a step, with the arguments that follow `flow`.

    Calling it with a flow makes its steps that flow's own, as with any `async def`.
    """

    _leading_parameters = 1

    def __init__(
        self,
        worker: HasClient,
        queue: str,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        records: Records,
    ) -> None:
        first = next(iter(inspect.signature(function).parameters.values()), None)
        if not is_async(function) or not first or first.kind > first.POSITIONAL_OR_KEYWORD:
            raise InvalidArgument("a workflow is an `async def` whose first parameter is the flow")
        super().__init__(worker, queue, function, options)
        self._records = records

    async def __call__(self, flow: Flow, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = await self._function(flow, *args, **kwargs)
        return result

    async def _handle_task(self, task: Task) -> object:
        client, message = async_twin(self._worker.client), task._message
        try:
            record = await self._records.take(message, client)
        except (Unavailable, DeadlineExceeded, NotFound) as error:
            return _later(task, error)
        replay = Replay(record, message.flow)
        stop = await drive(self._signature.call(task.payload, Flow(replay)), replay)
        try:
            if not isinstance(stop, Ended):
                self._records.keep(message, record)
                return await start_and_wait(replay, stop, message.lease_token, client)
            await start_leftovers(replay, message.lease_token, client)
        except (Unavailable, DeadlineExceeded) as error:
            return _later(task, error)
        return self._outcome_of(stop)

    def _outcome_of(self, ended: Ended) -> object:
        if isinstance(ended.error, StepFailed | SignalTimeout):
            # Another attempt would read the same record and end the same way.
            return Fail(describe(ended.error))
        if ended.error is None or isinstance(ended.error, Done):
            return self._signature.encode_result(ended.error or ended.result)
        raise ended.error


def _later(task: Task, error: Exception) -> NotNow:
    """The cluster's trouble does not cost the workflow an attempt."""
    log.warning("workflow %r in %s is handed back: %s", task.key, task.queue, error)
    return NotNow()


class WorkflowDecorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[Flow, P], Coroutine[Any, Any, T]], /
    ) -> Workflow[P, T]: ...
