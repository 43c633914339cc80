"""Where in a long record the open steps are, so that finding them does not read it all.

An open entry keeps its revision until it ends. The parent counts its open entries in each stretch
of revisions but the first, so a short record pays nothing.
"""

from shardq_cluster.v1.records_pb2 import Details

_STRETCH = 1024
_MOST_READ = 4


def count_open(details: Details, revision: int, change: int) -> None:
    if stretch := revision // _STRETCH:
        counts = details.open_by_stretch
        counts[stretch] += change
        # Format 2 did not count what it opened.
        if counts[stretch] <= 0:
            del counts[stretch]


def stretches_to_read(details: Details) -> list[range]:
    """The oldest few that may have open entries, and the latest."""
    oldest = [0, *sorted(details.open_by_stretch)][:_MOST_READ]
    numbers = dict.fromkeys([*oldest, details.shown.flow.revision // _STRETCH])
    return [range(number * _STRETCH, (number + 1) * _STRETCH) for number in numbers]
