"""What is recorded as it happens: once for a turn, a grant or a move, never for a task."""

from collections.abc import Sequence
from itertools import groupby

from shardq_broker.core.rows import Row
from shardq_cluster.format.identity import INTERNAL
from shardq_cluster.format.times import SECOND
from shardq_cluster.telemetry.instruments import ENABLED, SECONDS, Counter, Histogram

TURN_PHASES = Histogram(
    "shardq.turn.duration",
    "s",
    "Time in each phase of a turn: load, decide, write and answer.",
    "phase",
    bounds=(0.0001, 0.00025, 0.0005, *SECONDS),
)
LATENESS = Histogram(
    "shardq.delivery.lateness",
    "s",
    "From deliverable to leased. A batch's tasks count as late as its first.",
    bounds=(*SECONDS, 60, 300, 900, 3600),
)
ATTEMPTS = Histogram(
    "shardq.delivery.attempt",
    "{attempt}",
    "Which attempt each delivery was.",
    bounds=(1, 2, 3, 5, 10, 25, 100),
)
MOVED_SLOTS = Counter("shardq.slots.moved", "{slot}", "Slots given to other shards.")
NOTICES = Counter("shardq.notices.made", "{task}", "Notices of deaths, for queues with on_dead.")


def record_grant(rows: Sequence[Row], now: int) -> None:
    if ENABLED and rows and not rows[0].queue.startswith(INTERNAL):
        LATENESS.record((now - rows[0].ready_at) / SECOND, times=len(rows))
        for ended, same in groupby([row.attempts for row in rows]):
            ATTEMPTS.record(ended + 1, times=len(list(same)))
