"""What a workflow can await.

Events are numbered in the order in which the broker recorded them, and a record only grows. So
whatever is decided by the lowest event is decided the same way on every replay.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from shardq._codec import Decoder, decode
from shardq._workflows.record import Entry
from shardq._workflows.replay import Replay, Unwind
from shardq._workflows.views import StepFailed, step_from

R = TypeVar("R", covariant=True)

# Yielded in the midst of long work, to let the event loop run.
PAUSE = object()
_RESULTS_BETWEEN_PAUSES = 1000
_MOST_NAMED = 4


class SignalTimeout(TimeoutError):
    """It is in the record, so every replay would meet it again."""


class Pending(ABC, Generic[R]):
    """A step, timer or signal of a workflow, or several. Await it for its result."""

    __slots__ = ("_replay", "_taken")
    _replay: Replay
    _taken: bool

    @property
    def done(self) -> bool:
        """Whether the workflow has learnt of its end: it was awaited, or it won a `flow.any`."""
        return self._taken

    def __await__(self) -> Generator[Any, None, R]:
        if self._replay.is_over or self._ending(Counter()) is None:
            yield self
            raise Unwind
        self._take()
        result: R = yield from self._result()
        return result

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self!r} is not yet a result; await it")

    def __repr__(self) -> str:
        return f"<shardq.Pending {self._describe()}>"

    @abstractmethod
    def _ending(self, claimed: Counter[str]) -> int | None:
        """The event that ended it, if one has. It adds the signals it would take to `claimed`."""

    def _take(self) -> None:
        """Called once it has ended. Only now does it use up signals."""
        self._taken = True

    @abstractmethod
    def _result(self) -> Generator[Any, None, Any]: ...

    @abstractmethod
    def _describe(self) -> str: ...

    def _fewest_events(self) -> int:
        """How many more it needs. Too few cost a needless wake; too many would hang it."""
        return int(self._ending(Counter()) is None)

    def _parts(self) -> Iterable["Pending[Any]"]:
        """Things that must all end, of which no two can end by the same event."""
        return (self,)


def _result_of(entry: Entry, decoder: Decoder, replay: Replay) -> Any:
    if entry.failure:
        raise StepFailed(step_from(entry.failure))
    try:
        return entry.decoded(decoder)
    except Exception as error:
        # The step succeeded, so the function must not compensate for it.
        replay.abort(error)


def _listed(open: Sequence[Pending[Any]], word: str) -> str:
    names = [each._describe() for each in open[:_MOST_NAMED]]
    if more := len(open) - len(names):
        names.append(f"{more} more")
    return f" {word} ".join(names)


class Step(Pending[R]):
    """A task or a timer. It has no entry until it has been sent."""

    __slots__ = ("_decoder", "_entry", "_name")

    def __init__(self, replay: Replay, name: str, entry: Entry | None, decoder: Decoder) -> None:
        self._replay = replay
        self._taken = False
        self._name = name
        self._entry = entry
        self._decoder = decoder

    def __await__(self) -> Generator[Any, None, R]:
        # As the base's, but quicker: every wake does this for every earlier step.
        entry = self._entry
        if entry is None or entry.is_open or self._replay.is_over:
            yield self
            raise Unwind
        self._taken = True
        if entry.decoder is self._decoder:
            return entry.value  # type: ignore[no-any-return]
        return _result_of(entry, self._decoder, self._replay)  # type: ignore[no-any-return]

    _result = __await__

    def _ending(self, claimed: Counter[str]) -> int | None:
        return None if self._entry is None or self._entry.is_open else self._entry.event

    def _fewest_events(self) -> int:
        return int(self._entry is None or self._entry.is_open)

    def _describe(self) -> str:
        return self._name


class Map(Pending[list[R]]):
    __slots__ = ("_decoder", "_ended", "_name", "_open")

    def __init__(
        self, replay: Replay, name: str, ended: list[Entry], open: int, decoder: Decoder
    ) -> None:
        self._replay, self._taken = replay, False
        self._name, self._ended, self._open, self._decoder = name, ended, open, decoder

    def _ending(self, claimed: Counter[str]) -> int | None:
        return None if self._open else max((entry.event for entry in self._ended), default=0)

    def _result(self) -> Generator[Any, None, Any]:
        results = []
        for entry in self._ended:
            results.append(_result_of(entry, self._decoder, self._replay))
            if not len(results) % _RESULTS_BETWEEN_PAUSES:
                yield PAUSE
        return results

    def _fewest_events(self) -> int:
        return self._open

    def _describe(self) -> str:
        return self._name


class Signal(Pending[R]):
    __slots__ = ("_decoder", "_name", "_received", "_timer", "_timer_position")

    def __init__(
        self, replay: Replay, name: str, timer: Step[None] | None, decoder: Decoder
    ) -> None:
        self._replay, self._taken = replay, False
        self._name, self._decoder = name, decoder
        self._timer, self._timer_position = timer, replay.position
        self._received: Entry | None = None

    def _next(self, claimed: Counter[str]) -> tuple[Entry | None, int | None]:
        """The signal that it would take, and the event that ends it."""
        signals = self._replay.record.signals.get(self._name, ())
        index = self._replay.signals_taken[self._name] + claimed[self._name]
        timed_out = None if self._timer is None else self._timer._ending(claimed)
        if index < len(signals) and (timed_out is None or signals[index].event < timed_out):
            return signals[index], signals[index].event
        return None, timed_out

    def _ending(self, claimed: Counter[str]) -> int | None:
        if self._taken:
            assert self._received or self._timer is not None
            return self._received.event if self._received else self._timer._ending(claimed)  # type: ignore[union-attr]
        signal, event = self._next(claimed)
        claimed[self._name] += signal is not None
        return event

    def _take(self) -> None:
        if self._taken:
            return
        self._taken, self._received = True, self._next(Counter())[0]
        if self._received:
            self._replay.signals_taken[self._name] += 1
            if self._timer is not None:
                # A signal that was there already needs no timer.
                self._replay.unsent.pop(self._timer_position, None)

    def _result(self) -> Generator[Any, None, Any]:
        yield from ()
        if not self._received:
            raise SignalTimeout(f"no signal {self._name!r} came in time")
        if self._received.failure:
            raise StepFailed(step_from(self._received.failure))
        return decode(self._received.result, f"the data of signal {self._name!r}", self._decoder)

    def _describe(self) -> str:
        return f"signal {self._name!r}"


class All(Pending[Any]):
    __slots__ = ("_members",)

    def __init__(self, replay: Replay, members: Sequence[Pending[Any]]) -> None:
        self._replay, self._taken, self._members = replay, False, members

    def _ending(self, claimed: Counter[str]) -> int | None:
        last = 0
        for part in self._parts():
            if (event := part._ending(claimed)) is None:
                return None
            last = max(last, event)
        return last

    def _take(self) -> None:
        self._taken = True
        for member in self._members:
            member._take()

    def _result(self) -> Generator[Any, None, Any]:
        results = []
        for member in self._members:
            results.append((yield from member._result()))
        return tuple(results)

    def _parts(self) -> Iterable[Pending[Any]]:
        return dict.fromkeys(part for member in self._members for part in member._parts())

    def _fewest_events(self) -> int:
        # A choice may end by an event that another part needs too, so it is not added.
        parts = self._parts()
        choices = [part._fewest_events() for part in parts if isinstance(part, First)]
        others = sum(part._fewest_events() for part in parts if not isinstance(part, First))
        return max([others, *choices])

    def _describe(self) -> str:
        return _listed([part for part in self._parts() if part._fewest_events()], "and")


class First(Pending[R]):
    __slots__ = ("_members", "_winner")

    def __init__(self, replay: Replay, members: Sequence[Pending[R]]) -> None:
        self._replay, self._taken, self._members = replay, False, members
        self._winner: Pending[R] | None = None

    def _leader(self, claimed: Counter[str]) -> Pending[R] | None:
        if self._winner is not None:
            return self._winner
        endings = [(each._ending(claimed.copy()), each) for each in self._members]
        ended = [(event, each) for event, each in endings if event is not None]
        return min(ended, key=lambda pair: pair[0])[1] if ended else None

    def _ending(self, claimed: Counter[str]) -> int | None:
        leader = self._leader(claimed)
        return None if leader is None else leader._ending(claimed)

    def _take(self) -> None:
        self._taken, self._winner = True, self._leader(Counter())
        assert self._winner is not None
        self._winner._take()

    def _result(self) -> Generator[Any, None, Any]:
        assert self._winner is not None
        return self._winner._result()

    def _fewest_events(self) -> int:
        return min(member._fewest_events() for member in self._members)

    def _describe(self) -> str:
        return _listed(self._members, "or")
