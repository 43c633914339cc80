"""Exceptions that are made and not raised: for a call that hangs, or from another process."""

import copy
import pickle
import sys
import traceback
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import suppress
from types import FrameType, TracebackType
from typing import Any, NamedTuple, TypeVar

E = TypeVar("E", bound=BaseException)

_MOST_CAUSES = 10
_CATCHES_ITS_FRAME = compile("frame = get_frame()", "", "exec")


class Place(NamedTuple):
    file: str
    module: str
    function: str
    line: int


class Portable(NamedTuple):
    """An exception that can be pickled, whatever it holds."""

    # Each is empty if it cannot be pickled.
    pickled: bytes
    pickled_class: bytes
    module: str
    name: str
    text: str
    places: list[Place]
    cause: "Portable | None"
    is_cause_explicit: bool


def to_portable(error: BaseException, causes: int = _MOST_CAUSES) -> Portable:
    kind = type(error)
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return Portable(
        _pickled(error),
        _pickled(kind),
        kind.__module__,
        kind.__qualname__,
        _text_of(error),
        _places(traceback.walk_tb(error.__traceback__)),
        to_portable(cause, causes - 1) if cause and causes else None,
        error.__cause__ is not None,
    )


def from_portable(portable: Portable) -> BaseException:
    error = _unpickled(portable.pickled)
    if not isinstance(error, BaseException) or _text_of(error) != portable.text:
        kind = _unpickled(portable.pickled_class) or Exception
        error = _stand_in(kind, portable.module, portable.name, portable.text)
    if cause := portable.cause and from_portable(portable.cause):
        setattr(error, "__cause__" if portable.is_cause_explicit else "__context__", cause)
    return error.with_traceback(_traceback_through(portable.places))


def copy_of(error: BaseException) -> BaseException:
    kind, twin = type(error), None
    with suppress(Exception):
        twin = copy.copy(error)
    if twin is None or twin is error or _text_of(twin) != _text_of(error):
        twin = _stand_in(kind, kind.__module__, kind.__qualname__, _text_of(error))
        vars(twin).update(vars(error))
    twin.__cause__, twin.__context__ = error.__cause__, error.__context__
    twin.__suppress_context__ = error.__suppress_context__
    return twin.with_traceback(error.__traceback__)


def raised_here(error: E) -> E:
    frame = sys._getframe(1)  # noqa: SLF001  (It is documented.)
    return error.with_traceback(_traceback_through(_places([(frame, frame.f_lineno)])))


def raised_in(call: Coroutine[Any, Any, Any] | None, error: E) -> E:
    """As if at the line that the call has reached, on whichever thread it runs."""
    frames = list(_awaiting(call))
    for innermost in sys._current_frames().values() if frames else ():  # noqa: SLF001
        stack = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
        if frames[0] in stack:
            frames = stack[stack.index(frames[0]) :]
    return error.with_traceback(_traceback_through(_places((it, it.f_lineno) for it in frames)))


def _awaiting(call: Any) -> Iterator[FrameType]:
    while frame := getattr(call, "cr_frame", None):
        yield frame
        call = call.cr_await


def _places(frames: Iterable[tuple[FrameType, int | None]]) -> list[Place]:
    return [
        Place(it.f_code.co_filename, it.f_globals.get("__name__", ""), it.f_code.co_name, line or 1)
        for it, line in frames
    ]


def _traceback_through(places: list[Place]) -> TracebackType | None:
    """Only running code makes a frame, so a stub is run under each place's names."""
    rest = None
    for file, module, function, line in reversed(places):
        names: dict[str, Any] = {}
        stub = _CATCHES_ITS_FRAME.replace(co_filename=file, co_name=function, co_firstlineno=line)
        exec(stub, {"__name__": module, "get_frame": sys._getframe}, names)  # noqa: SLF001
        rest = TracebackType(rest, names.pop("frame"), -1, line)
    return rest


def _stand_in(kind: Any, module: str, name: str, text: str) -> BaseException:
    """For an exception whose class does not take its own `args`. It is made without `__init__`."""
    members = {"__module__": module, "__qualname__": name, "__str__": lambda _: text}
    try:
        made: Any = type(name.rpartition(".")[2], (kind,), members)
        error: BaseException = made.__new__(made, text)
    except Exception:
        error = type(name.rpartition(".")[2], (Exception,), members)(text)
    return error


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return type(error).__name__


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:
        return b""


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception:
        return None
