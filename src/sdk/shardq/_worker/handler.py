"""Calling a user's function for some tasks, and turning whatever happens into settlements."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from types import CoroutineType
from typing import Any, NamedTuple, TypeGuard, get_args, get_origin

from shardq._client.functions.declared import PayloadSignature
from shardq._client.functions.dependencies import Dependency, dependencies_of
from shardq._client.functions.signature import Signature, UnknownArgument
from shardq._codec import Decoder, decoder_for
from shardq._model import propagation, tracing
from shardq._model.callables import is_async, resolve
from shardq._model.outcomes import (
    Done,
    Fail,
    Outcome,
    Park,
    Retry,
    RunAgain,
    settlement_for,
    uncaught,
    unusable,
)
from shardq._model.task import Task
from shardq._worker import sentry
from shardq._worker.context import running_tasks
from shardq._worker.injection import Injection, Provider, Values, providers_for
from shardq._worker.middleware import Middleware
from shardq._workflows.waker import Waker
from shardq.errors import InvalidArgument
from shardq.v1 import task_pb2
from shardq.v1.task_pb2 import Settlement


@dataclass(eq=False)
class Handler:
    function: Callable[..., Any]
    name: str
    queues: tuple[str, ...]
    # Of a `@worker.task`, whose payload is its arguments.
    signature: Signature | None
    concurrency: int
    prefetch: int
    batch_size: int | None
    batch_wait: float | None
    timeout: float | None
    lease: float | None
    in_child_process: bool
    middleware: Sequence[Middleware]
    propagated: propagation.Variables
    # False for our own handlers, whose tasks cannot have killed a worker.
    isolates_suspects: bool = True
    # Its dependencies by parameter, from `check`; and what those that last for the run have given.
    providers: Mapping[str, Provider] = field(default_factory=dict)
    lasting: Values = field(default_factory=dict)

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.function)

    @property
    def needs_loop(self) -> bool:
        """Its function, its middleware or a dependency is async."""
        providers = [each for direct in self.providers.values() for each in direct.with_needs()]
        parts: list[Any] = [self, *self.middleware, *providers]
        return any(each.is_async for each in parts)

    def check(self) -> None:
        """Called late, when the types that follow it in its module exist."""
        if self.signature:
            self.signature.check()
        self.providers = providers_for(self._dependencies())
        try:
            _ = self.decoder
        except Exception as error:
            raise InvalidArgument(f"{self.name} has an unusable annotation: {error}") from None

    @cached_property
    def decoder(self) -> Decoder:
        if self.signature:
            return self.signature.decode_arguments
        return decoder_for(self._payload_type())

    def description(self) -> Signature:
        """Of its payload and its result. Nothing holds a plain handler's result to a type."""
        if self.signature:
            return self.signature
        return PayloadSignature(self.name, self._payload_type(), Any)

    def _payload_type(self) -> Any:
        first = next(iter(inspect.signature(self.function).parameters.values()))
        hint = resolve(first.annotation, self.function)
        if self.batch_size and get_args(hint):
            hint = get_args(hint)[0]
        return get_args(hint)[0] if get_origin(hint) is Task else Any

    def _dependencies(self) -> dict[str, Dependency]:
        found = self.signature.dependencies if self.signature else dependencies_of(self.function)
        if found and isinstance(self.function, Waker):
            raise InvalidArgument(
                f"the workflow {self.name} may only decide, so it has no dependencies; "
                f"give {min(found)!r} to a step"
            )
        try:
            inspect.signature(self.function).bind(None, **found)
        except TypeError as error:
            rule = "must take one argument, the task, and then only dependencies"
            raise InvalidArgument(f"{self.name} {rule}: {error}") from None
        return found

    async def perform(self, tasks: list[Task], traced: bool) -> list[object]:
        """Returns each task's outcome and never raises. It suspends only if `is_async`.

        Run it in a context of its own.
        """
        running_tasks.set(tasks)
        if not (traced or self.propagated or "sentry_sdk" in sys.modules):
            return await self._decode_and_call(tasks)
        if self.propagated:
            propagation.restore(self.propagated, [task.message for task in tasks])
        with sentry.isolating(tasks) if sentry.is_on() else nullcontext():
            outcomes = await (self._traced(tasks) if traced else self._decode_and_call(tasks))
        return list(map(self._carrying_on, tasks, outcomes)) if self.propagated else outcomes

    def _carrying_on(self, task: Task, outcome: object) -> object:
        """In a batch, each task's follow-ups get that task's own headers."""
        if not isinstance(outcome, Done):
            return outcome
        return outcome.carrying(propagation.carried_by(self.propagated, task.message))

    async def _traced(self, tasks: list[Task]) -> list[object]:
        with tracing.processing([task.message for task in tasks]) as span:
            outcomes = await self._decode_and_call(tasks)
            for outcome in outcomes:
                if isinstance(outcome, Fail | Retry) or is_unexpected_error(outcome):
                    tracing.record_failure(span, outcome)
                    break
            return outcomes

    async def _decode_and_call(self, tasks: list[Task]) -> list[object]:
        undecodable: dict[Task, object] = {}
        for task in tasks:
            try:
                _ = task.payload
            except UnknownArgument as error:
                undecodable[task] = error
            except Exception as error:
                undecodable[task] = uncaught(str(error), error)
            except BaseException as error:
                undecodable[task] = error
        if not undecodable:
            return await self._call(tasks)
        rest = [task for task in tasks if task not in undecodable]
        outcomes = dict(zip(rest, await self._call(rest) if rest else (), strict=True))
        outcomes.update(undecodable)
        return [outcomes[task] for task in tasks]

    async def _call(self, tasks: list[Task]) -> list[object]:
        try:
            if self.middleware:
                return await self._call_in_middleware(tasks)
            return await self._call_function(tasks)
        # SystemExit and CancelledError too: whatever a handler raises, it fails only its task.
        except BaseException as error:
            return [_outcome_in(error) or error] * len(tasks)

    async def _call_function(self, tasks: list[Task]) -> list[object]:
        argument = list(tasks) if self.batch_size else tasks[0]
        if self.providers:
            returned = await self._call_with_dependencies(argument, tasks)
        else:
            returned = await self.function(argument) if self.is_async else self.function(argument)
        if type(returned) is CoroutineType:
            returned.close()
            raise TypeError(
                f"{self.name} returned a coroutine that has not run; await it in an `async def`, "
                "as a decorator of an async handler must too"
            )
        return _spread(returned, tasks) if self.batch_size else [returned]

    async def _call_with_dependencies(self, argument: object, tasks: list[Task]) -> object:
        """A dependency that commits must not take a success that was raised for a failure."""
        async with AsyncExitStack() as stack:
            injection = Injection(stack, self.lasting, is_async=self.is_async)
            injected = await injection.arguments(self.providers)
            _require_lease(tasks)
            try:
                returned = self.function(argument, **injected)
                returned = await returned if self.is_async else returned
            except BaseException as error:
                if not isinstance(success := _outcome_in(error), Done | RunAgain | Park):
                    raise
            else:
                _require_lease(tasks)
                return returned
            _require_lease(tasks)
        assert success
        raise success

    async def _call_in_middleware(self, tasks: list[Task]) -> list[object]:
        """A task that middleware turns away does not take the rest of its batch with it."""
        outcomes: dict[Task, object] = {}
        async with AsyncExitStack() as stack:
            for task in tasks:
                try:
                    stack.push_async_exit(await self._enter_middleware(task))
                except (Exception, Outcome, SystemExit) as error:
                    outcomes[task] = error
            if rest := [task for task in tasks if task not in outcomes]:
                outcomes.update(zip(rest, await self._call_function(rest), strict=True))
        return [outcomes[task] for task in tasks]

    async def _enter_middleware(self, task: Task) -> AsyncExitStack:
        async with AsyncExitStack() as stack:
            for each in self.middleware:
                await each.enter(task, stack, self.is_async)
            entered = stack.pop_all()
        return entered


def _require_lease(tasks: list[Task]) -> None:
    """A thread runs on after its time-out, but its dependencies must not commit that work."""
    if all(task.lease_lost for task in tasks):
        raise TimeoutError("the call has timed out, or lost its lease")


def _outcome_in(error: BaseException) -> Outcome | None:
    """A task group wraps what is raised in it. Several members that all wait are one wait."""
    while isinstance(error, BaseExceptionGroup) and (
        len(error.exceptions) == 1 or error.split(Park)[1] is None
    ):
        error = error.exceptions[0]
    return error if isinstance(error, Outcome) else None


def _spread(returned: object, tasks: list[Task]) -> list[object]:
    if returned is None or isinstance(returned, Outcome):
        return [returned] * len(tasks)
    if isinstance(returned, Mapping) and returned.keys() <= set(tasks):
        return [returned.get(task) for task in tasks]
    if isinstance(returned, list | tuple) and len(returned) == len(tasks):
        return list(returned)
    mistake = "a batch handler must return None, one outcome for each task, or a dict by task"
    return [unusable(mistake)] * len(tasks)


def is_unexpected_error(outcome: object) -> TypeGuard[BaseException]:
    return isinstance(outcome, BaseException) and not isinstance(outcome, Outcome)


class Prepared(NamedTuple):
    """An outcome that a child process has already encoded."""

    settlement: Settlement
    error: BaseException | None


def settlements_for(
    tasks: list[Task],
    outcomes: list[object],
    on_failure: Callable[[Task, object, task_pb2.Fail], object] | None = None,
) -> list[Settlement]:
    settlements = []
    for task, outcome in zip(tasks, outcomes, strict=True):
        if type(outcome) is Prepared:
            settlement = outcome.settlement
        else:
            settlement = settlement_for(task.message.lease_token, outcome)
        settlements.append(settlement)
        if outcome is not None and on_failure and settlement.HasField("fail"):
            on_failure(task, outcome, settlement.fail)
    return settlements
