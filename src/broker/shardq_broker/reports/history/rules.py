"""What a minute's figures are, and which of them must be stored."""

from collections.abc import Iterable
from operator import attrgetter, sub

from shardq_broker.core.queues import QueueState
from shardq_cluster.format.history import (
    EVENTS,
    MINUTE,
    NOTHING,
    Figures,
    combine,
    entry,
    figures_in,
)
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import MinuteSample

# Figures that are read any later than this do not stand for the minute's end.
_LATEST_READING = 5 * SECOND
_NO_EVENTS = NOTHING[: len(EVENTS)]
_NO_GAUGES = NOTHING[len(EVENTS) :]

_totals_of = attrgetter(*(f"totals.{event}" for event in EVENTS))


class EventCounter:
    """Turns the totals that queues keep anyway into the events of each minute."""

    def __init__(self) -> None:
        self.minute = 0
        # None unless they were read at the start of this minute.
        self._totals: dict[QueueState, Figures] | None = None

    def begin(self, now: int, *, is_empty: bool) -> None:
        """A shard that has no queue has missed nothing of this minute."""
        self.minute, self._totals = now // MINUTE, {} if is_empty else None

    def so_far(self, now: int, queues: Iterable[QueueState]) -> MinuteSample | None:
        """Of the gauges, it has only what gives the peak."""
        if self._totals is None or now // MINUTE != self.minute:
            return None
        events, gauges = {}, {}
        for queue in queues:
            before = self._totals.get(queue, _NO_EVENTS)
            events[queue.name] = tuple(map(sub, _totals_of(queue), before))
            gauges[queue.name] = queue.pending(), *_NO_GAUGES[1:-1], queue.surge()
        sample = sample_of(events, gauges)
        sample.minute = self.minute
        return sample

    def end_minute(self, now: int, queues: Iterable[QueueState]) -> dict[str, Figures] | None:
        """The events of each queue that had any. None unless a whole minute was watched."""
        before, follows = self._totals, now // MINUTE == self.minute + 1
        self.minute, self._totals = now // MINUTE, None
        if now % MINUTE > _LATEST_READING:
            return None
        self._totals = {queue: _totals_of(queue) for queue in queues}
        if before is None or not follows:
            return None
        deleted = {queue: _totals_of(queue) for queue in before.keys() - self._totals.keys()}
        events: dict[str, Figures] = {}
        for queue, totals in (deleted | self._totals).items():
            if totals != (old := before.get(queue, _NO_EVENTS)):
                # A queue that was deleted and used again within the minute is here twice.
                parts = map(sub, totals, old), events.get(queue.name, _NO_EVENTS)
                events[queue.name] = tuple(map(sum, zip(*parts, strict=True)))
        return events


def sample_of(events: dict[str, Figures], gauges: dict[str, Figures]) -> MinuteSample:
    names = [*events.keys() | gauges.keys()]
    numbers: list[int] = []
    surges = []
    for name in names:
        numbers += events.get(name, _NO_EVENTS) + gauges.get(name, _NO_GAUGES)
        surges.append(numbers.pop())
    return MinuteSample(queues=names, numbers=numbers, surges=surges)


def add_sample(cluster: dict[str, Figures], sample: MinuteSample, part: slice) -> None:
    """Add this part of a shard's queues to the cluster's figures."""
    for name, figures in zip(sample.queues[part], figures_in(sample, part), strict=True):
        cluster[name] = combine([cluster[name], figures]) if name in cluster else figures


class OpenHour:
    """The gauges that an hour's rows end with, so that a quiet queue costs no write."""

    def __init__(self, number: int, stored_queues: Iterable[str]) -> None:
        self.number = number
        # None: an earlier term wrote the row.
        self.gauges: dict[str, Figures | None] = dict.fromkeys(stored_queues)

    def entries(
        self, minute: int, cluster: dict[str, Figures], names: Iterable[str]
    ) -> dict[str, bytes]:
        """For those of the queues that need one. They count as stored from here on."""
        entries = {}
        for name in names:
            figures = cluster.get(name, NOTHING)
            events, gauges = figures[: len(EVENTS)], figures[len(EVENTS) :]
            if events != _NO_EVENTS or gauges != self.gauges.get(name, _NO_GAUGES):
                entries[name], self.gauges[name] = entry(minute, figures), gauges
        return entries
