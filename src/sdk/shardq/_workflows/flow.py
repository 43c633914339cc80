"""What a workflow's function is given to start steps with."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Generator, Iterable
from datetime import datetime, timedelta
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from shardq._client.functions.function import TaskTemplate
from shardq._client.functions.handle import TaskHandle
from shardq._codec import Decoder, decoder_for
from shardq._model.messages import build
from shardq._model.new_task import TaskOptions, new_message
from shardq._model.steps import WorkflowError
from shardq._model.times import Span, on_cluster_clock, to_cluster_time, to_duration
from shardq._workflows.combined import AllWait, AnyWait
from shardq._workflows.fingerprint import fingerprint_for
from shardq._workflows.pending import Pending
from shardq._workflows.record import TIMEOUT, Entry
from shardq._workflows.replay import Doubt, Replay, Unwind
from shardq._workflows.values import decode_value, encode_value
from shardq._workflows.waits import MapWait, SignalWait, StepWait, TimerWait, Wait
from shardq.errors import InvalidArgument
from shardq.limits import MAX_STEP_NAME_BYTES
from shardq.v1 import task_pb2 as api

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
Item = TypeVar("Item", contravariant=True)
Result = TypeVar("Result", covariant=True)

_JSON = decoder_for(Any)
_ONCE = "once("
_NOW = "now()"
_PATCH_NAME = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,50}")
_SIGNAL_CHARACTERS_IN_NAME = 50


class TakesOne(Protocol[Item, Result]):
    """A task's function that can be called with one argument."""

    def enqueue(self, item: Item, /) -> TaskHandle[Result]: ...


class OnLoop:
    """Asks whoever drives the function to await something for it."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self.awaitable = awaitable

    def __await__(self) -> Generator["OnLoop", Any, Any]:
        return (yield self)


class Flow:
    """A workflow's way to act. Its function may only decide; every effect goes through this.

    What it starts is sent when the function next waits or ends, whether or not it is awaited.
    """

    __slots__ = ("_replay",)

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    @overload
    def run(self, task: TaskTemplate[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Pending[R]: ...
    @overload
    def run(
        self, queue: str, /, payload: object = None, **options: Unpack[TaskOptions]
    ) -> Pending[Any]: ...
    def run(self, task: Any, /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """Start a step: a task's function or a workflow with its arguments, or a queue's task.

        Awaiting it gives its result, or raises StepFailed.
        """
        replay = self._replay
        queue, decoder = self._target(task)
        entry = replay.advance(queue)
        step: StepWait[Any] = StepWait(replay, f"{replay.position}:{queue}", decoder)
        step.entry = self._ask(step.name, entry, step.forget, task, args, kwargs)
        if not entry:
            replay.check_room(0, replay.unsent[step.name].step.ByteSize())
        return step

    @overload
    def map(self, task: TakesOne[T, R], items: Iterable[T], /) -> Pending[list[R]]: ...
    @overload
    def map(
        self, queue: str, payloads: Iterable[object], /, **options: Unpack[TaskOptions]
    ) -> Pending[list[Any]]: ...
    def map(self, task: Any, items: Iterable[Any], /, **options: Any) -> Pending[list[Any]]:
        """Start a step for each item. Awaiting it is like `all`, and gives a list."""
        replay = self._replay
        queue, decoder = self._target(task)
        if isinstance(items, set | frozenset):
            replay.abort(
                WorkflowError("a set has another order in each process; sort it to map it")
            )
        items = list(items)
        what = f"{queue}[{len(items)}]"
        replay.advance(what)
        position = replay.position
        members = replay.record.members.get(position, {})
        replay.check_room(len(items) - len(members))
        whole: MapWait[Any] = MapWait(replay, f"{position}:{what}", len(items), decoder)
        for index, item in enumerate(items):
            name = f"{position}.{index}:{what}"
            entry = self._ask(name, members.get(index), whole.forget, task, (item,), options)
            if entry and not entry.is_open:
                whole.ended[entry] = None
        return whole

    @overload
    def all(self, a: Pending[A], /) -> Pending[tuple[A]]: ...
    @overload
    def all(self, a: Pending[A], b: Pending[B], /) -> Pending[tuple[A, B]]: ...
    @overload
    def all(self, a: Pending[A], b: Pending[B], c: Pending[C], /) -> Pending[tuple[A, B, C]]: ...
    @overload
    def all(
        self, a: Pending[A], b: Pending[B], c: Pending[C], d: Pending[D], /
    ) -> Pending[tuple[A, B, C, D]]: ...
    @overload
    def all(
        self, a: Pending[A], b: Pending[B], c: Pending[C], d: Pending[D], e: Pending[E], /
    ) -> Pending[tuple[A, B, C, D, E]]: ...
    @overload
    def all(
        self,
        a: Pending[A],
        b: Pending[B],
        c: Pending[C],
        d: Pending[D],
        e: Pending[E],
        f: Pending[F],
        /,
    ) -> Pending[tuple[A, B, C, D, E, F]]: ...
    @overload
    def all(self, *members: Pending[T]) -> Pending[tuple[T, ...]]: ...
    def all(self, *members: Pending[Any]) -> Pending[Any]:
        """Wait until every member has ended. Gives their results in order, or raises the failure
        of the first in that order that failed."""
        return AllWait(self._replay, self._checked(members, "all"))

    @overload
    def any(self, a: Pending[A], b: Pending[B], /) -> Pending[A | B]: ...
    @overload
    def any(self, a: Pending[A], b: Pending[B], c: Pending[C], /) -> Pending[A | B | C]: ...
    @overload
    def any(
        self, a: Pending[A], b: Pending[B], c: Pending[C], d: Pending[D], /
    ) -> Pending[A | B | C | D]: ...
    @overload
    def any(self, *members: Pending[T]) -> Pending[T]: ...
    def any(self, *members: Pending[Any]) -> Pending[Any]:
        """Give the result, or raise the failure, of the first member to end. The others go on."""
        if not members:
            self._replay.abort(WorkflowError("flow.any() of nothing would wait for ever"))
        return AnyWait(self._replay, self._checked(members, "any"))

    def sleep(self, until: Span | datetime, /) -> Pending[None]:
        """Start a timer, for a timedelta or seconds, or until a datetime."""
        return self._timer("sleep()", until)

    @overload
    def signal(
        self, name: str, *, timeout: Span | datetime | None = None, data_type: type[T]
    ) -> Pending[T]: ...
    @overload
    def signal(self, name: str, *, timeout: Span | datetime | None = None) -> Pending[Any]: ...
    def signal(
        self, name: str, *, timeout: Span | datetime | None = None, data_type: Any = Any
    ) -> Pending[Any]:
        """Wait for the next signal of this name, and give its data. Raises TimeoutError.

        A wait that times out, or loses an `any`, takes no signal.
        """
        if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_STEP_NAME_BYTES:
            rule = f"a signal's name must be a str of 1 to {MAX_STEP_NAME_BYTES} bytes"
            self._replay.abort(InvalidArgument(rule))
        what = f"{TIMEOUT}{name[:_SIGNAL_CHARACTERS_IN_NAME]})"
        timer = None if timeout is None else self._timer(what, timeout)
        return SignalWait(self._replay, name, timer, decoder_for(data_type))

    @overload
    async def once(self, function: Callable[[], Awaitable[T]], /) -> T: ...
    @overload
    async def once(self, function: Callable[[], T], /) -> T: ...
    async def once(self, function: Callable[[], Any], /) -> Any:
        """Call a function for a value such as a random id, and give that value on every replay.

        After a crash it may be called again, if nothing was started since. Effects go in steps.
        """
        replay = self._replay
        found = replay.record.steps.get(replay.position + 1)
        what = found.what if found and found.what.startswith(_ONCE) else f"{_ONCE})"
        entry = replay.advance(what)
        if not entry and replay.is_check:
            replay.add(api.NewFlowStep(name=f"{replay.position}:{what}"))
            replay.is_over = True
            raise Unwind
        try:
            if entry:
                return decode_value(what[len(_ONCE) : -1], entry.result, function)
            type_name, data = encode_value(await self._call_alone(function), function)
            value = decode_value(type_name, data, function)
        except Exception as error:
            # It is not in the record, so the function must not decide anything by it.
            replay.abort(error)
        replay.check_room(0, len(data))
        replay.add(api.NewFlowStep(name=f"{replay.position}:{_ONCE}{type_name})", value=data))
        return value

    async def now(self) -> datetime:
        """The cluster's time, in UTC. It is recorded, so each call gives the same at every wake."""
        replay = self._replay
        on_cluster_clock.set(True)
        if entry := replay.advance(_NOW):
            return datetime.fromisoformat(json.loads(entry.result))
        now = replay.now()
        data = json.dumps(now.isoformat()).encode()
        replay.add(api.NewFlowStep(name=f"{replay.position}:{_NOW}", value=data))
        return now

    def patched(self, name: str, /) -> bool:
        """False in a run that had passed this point under older code, and otherwise true.

        A run has one answer for each name, the same at every wake.
        """
        return self._replay.patched(self._patch_name(name))

    def retire_patch(self, name: str, /) -> None:
        """In place of `patched`, once no run needs the older code. New runs record nothing."""
        self._replay.retire_patch(self._patch_name(name))

    def _patch_name(self, name: str) -> str:
        if not isinstance(name, str) or not _PATCH_NAME.fullmatch(name):
            rule = "a patch's name must be a str of 1 to 50 characters, on one line"
            self._replay.abort(InvalidArgument(rule))
        return name

    def _ask(
        self,
        name: str,
        entry: Entry | None,
        forget: Callable[[Entry], None],
        task: TaskTemplate[..., Any] | str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Entry | None:
        """Returns the entry that answers for this step, or None if the step is to be sent.

        The arguments are read here and never again, since the function may go on to change them.
        """
        replay = self._replay
        is_absent = entry is None or (entry.failure and replay.runs_again(entry))
        in_doubt = entry and entry.failure and replay.may_run_again(entry)
        try:
            new_task = _new_task(task, *args, **kwargs) if is_absent or in_doubt else None
            asked = fingerprint_for(entry, task, args, kwargs)
        except Exception as error:
            replay.abort(error)
        if entry and new_task is None:
            replay.check_same(entry, asked)
            return entry
        step = api.NewFlowStep(name=name, fingerprint=asked, task=new_task)
        if entry and in_doubt:
            replay.doubts[entry.event] = Doubt(entry, step, forget)
            return entry
        replay.add(step, is_new=entry is None)
        return None

    async def _call_alone(self, function: Callable[[], Any]) -> Any:
        replay = self._replay
        replay.in_once = True
        try:
            value = function()
            if inspect.isawaitable(value):
                value = await OnLoop(value)
        finally:
            replay.in_once = False
        return value

    def _timer(self, what: str, until: Span | datetime) -> TimerWait:
        replay = self._replay
        entry = replay.advance(what)
        name = f"{replay.position}:{what}"
        if not entry:
            try:
                if isinstance(until, datetime):
                    replay.deadlines[name], until = to_cluster_time(until, "the timer's end"), 0
                length = max(to_duration(until, "the timer's length"), timedelta(0))
                step = build(api.NewFlowStep, name=name, timer=length)
            except Exception as error:
                replay.abort(error)
            replay.add(step)
        return TimerWait(replay, name, entry)

    def _target(self, task: object) -> tuple[str, Decoder]:
        """The queue, and how to read the results."""
        if isinstance(task, TaskTemplate):
            return task.queue, task.signature.result_decoder
        if isinstance(task, str):
            return task, _JSON
        self._replay.abort(
            WorkflowError(
                f"a step is a @worker.task, a @worker.workflow or a queue's name, not "
                f"{_kind_of(task)}; write it as flow.run(charge, 81)"
            )
        )

    def _checked(self, members: tuple[Any, ...], method: str) -> tuple[Wait[Any], ...]:
        if strangers := [each for each in members if not isinstance(each, Wait)]:
            for coroutine in filter(inspect.iscoroutine, strangers):
                coroutine.close()
            self._replay.abort(
                WorkflowError(
                    f"flow.{method} takes what the flow's run, map, sleep, signal, all and any "
                    f"return, not {_kind_of(strangers[0])}; spread a list with *, and make a "
                    "branch of several steps a workflow of its own"
                )
            )
        return members


def _new_task(task: TaskTemplate[..., Any] | str, /, *args: Any, **kwargs: Any) -> api.NewTask:
    if isinstance(task, str):
        return _plain_task(task, *args, **kwargs)
    return task.new_task(*args, **kwargs).message


def _plain_task(queue: str, payload: object = None, **options: Any) -> api.NewTask:
    return new_message(queue, payload, options)


def _kind_of(value: object) -> str:
    return f"a {type(value).__name__}"
