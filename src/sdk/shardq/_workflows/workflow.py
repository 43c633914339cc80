"""What `@worker.workflow` makes."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from shardq._client.functions.function import HasClient, Wrapper
from shardq._model.callables import is_async
from shardq._workflows.flow import Flow
from shardq.errors import InvalidArgument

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
    ) -> None:
        first = next(iter(inspect.signature(function).parameters.values()), None)
        if not is_async(function) or not first or first.kind > first.POSITIONAL_OR_KEYWORD:
            raise InvalidArgument("a workflow is an `async def` whose first parameter is the flow")
        super().__init__(worker, queue, function, options)

    async def __call__(self, flow: Flow, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = await self._function(flow, *args, **kwargs)
        return result


class WorkflowDecorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[Flow, P], Coroutine[Any, Any, T]], /
    ) -> Workflow[P, T]: ...
