"""How queues' history is stored: a row for each queue and hour, with an entry for some minutes.

An entry is the minute of the hour, followed by its figures. A minute without an entry had no
events, and the gauges of the entry before it. An hour starts with all its gauges at 0.
"""

from collections.abc import Iterable, Sequence

from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import MinuteSample
from shardq_cluster.v1.records_pb2 import HistoryEntries

MINUTE = 60 * SECOND
KEPT_HOURS = 24

# Counted during a minute.
EVENTS = "enqueued", "delivered", "completed", "failed", "died"
# Read at its end.
DEPTHS = "pending", "due", "leased", "dead"
# Read at its end too. For several shards or queues, the highest counts and not the sum.
PEAKS = "wait_milliseconds", "due_is_lower_bound"
# How many more tasks were pending at some time in it than at its end. An entry has it apart from
# the other figures, whose number is part of format 2.
SURGE = "surge"
FIGURES = (*EVENTS, *DEPTHS, *PEAKS, SURGE)

# A number for each of FIGURES.
Figures = tuple[int, ...]
NOTHING: Figures = (0,) * len(FIGURES)

_COMBINERS = [max if name in PEAKS else sum for name in FIGURES]
_ENTRY_LENGTH = 1 + FIGURES.index(SURGE)


def combine(parts: Iterable[Sequence[int]]) -> Figures:
    columns = zip(*parts, strict=True)
    return tuple([how(column) for how, column in zip(_COMBINERS, columns, strict=True)])


def figures_in(sample: MinuteSample, part: slice = slice(None)) -> list[Figures]:
    """For each of its queues. A broker below level 3 sends no surges."""
    size, surges = FIGURES.index(SURGE), sample.surges
    return [
        (*sample.numbers[index * size : (index + 1) * size], surges[index] if surges else 0)
        for index in range(len(sample.queues))[part]
    ]


def entry(minute: int, figures: Figures) -> bytes:
    """Entries are appended to a row by joining their bytes."""
    *numbers, surge = figures
    surges = [minute % 60, surge] if surge else []
    return HistoryEntries(numbers=[minute % 60, *numbers], surges=surges).SerializeToString()


def minutes_of(row: bytes) -> list[Sequence[int]]:
    """The figures of each of the hour's 60 minutes."""
    entries = HistoryEntries.FromString(row)
    numbers = entries.numbers[:]
    surges = dict(zip(entries.surges[::2], entries.surges[1::2], strict=True))
    minutes: list[Sequence[int]] = []
    unchanged: Sequence[int] = NOTHING
    for start in range(0, len(numbers), _ENTRY_LENGTH):
        if skipped := numbers[start] - len(minutes):
            minutes += [_without_events(unchanged)] * skipped
        unchanged = [*numbers[start + 1 : start + _ENTRY_LENGTH], surges.get(numbers[start], 0)]
        minutes.append(unchanged)
    return minutes + [_without_events(unchanged)] * (60 - len(minutes))


def _without_events(figures: Sequence[int]) -> Figures:
    return (*NOTHING[: len(EVENTS)], *figures[len(EVENTS) :])
