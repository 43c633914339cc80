"""No idle wait, judged in calms, on the queues that have no group and no limit.

A calm begins when the faults end. It is *steady* once every shard has served every worker again.
Each worker records when it has room and how much of it stayed unused, so a backlog, or a worker
that is slow, is not held against the cluster.
"""

from bisect import bisect_left
from math import inf

from tests.scenarios.chaos import queues
from tests.scenarios.chaos.history import SECOND

# Covers a restart, and then the grace that a lease gets whose delivery was lost.
LONGEST_RECOVERY = 30 * SECOND
# A busy worker's responses are seldom quite full, since hints lag behind what the shards have.
_LEAST_UNUSED = queues.WINDOW // 2
# Tasks that arrive this close together may have been taken from different shards at once.
_NEARLY_TOGETHER = 3 * SECOND
JUDGED = queues.PLAIN, *queues.ONLY_FOR.values()


def no_idle_wait(history):
    for calm in history.of("calm") + history.of("steady"):
        if calm.failure:
            yield f"in the calm at {calm.start}, {calm.failure}"
    for identity, waited, limit in waits(history):
        if waited > limit:
            yield f"{identity} waited {waited / SECOND:.1f} s despite room"


def waits(history):
    """For each task that waited in a calm: its identity, its idle wait, and the longest allowed."""
    rooms = {
        style: [
            room for room in history.of("room", style=style) if (room.unused or 0) >= _LEAST_UNUSED
        ]
        for style in queues.ONLY_FOR
    }
    created = [e for queue in JUDGED for e in history.of("enqueue", queue=queue, outcome="CREATED")]
    listed = history.of("waiting")
    for period in history.of("calm") + history.of("steady"):
        steady = period.kind == "steady"
        # An earlier task may be held by a lease whose delivery was lost, unless a listing says no.
        due = [
            (call, max(call.end, call.due, period.start))
            for call in created
            if call.end < period.end and (call.start >= period.start or not steady)
        ]
        due += [(e, e.start) for e in listed if steady and period.start <= e.start < period.end]
        for task, since in due:
            stored = history.stored.get(task.identity)
            if stored and stored.state == "CANCELLED":
                continue
            until = min(period.end, _arrival(history, task))
            if until > since:
                limit = period.longest_wait if steady else LONGEST_RECOVERY
                idle = max(
                    _time_within(rooms[style], since, until)
                    for style, own in queues.ONLY_FOR.items()
                    if task.queue in (queues.PLAIN, own)
                )
                if until - since > limit and _is_overtaken(
                    history, task, since + limit, until, created
                ):
                    idle = until - since
                yield task.identity, idle, limit


def _arrival(history, task):
    """A task that a listing showed as waiting may have had deliveries before.

    One that is completed during a listing may be shown as pending, though it never waited.
    """
    since = task.start if task.kind == "waiting" else 0
    deliveries = history.deliveries[task.identity]
    arrivals = [e.start for e in deliveries if e.start >= since or history.applied(e, "complete")]
    return min(arrivals, default=inf)


def _time_within(rooms, since, until):
    """One worker's times of room follow one another, so they are sorted by both ends."""
    first = bisect_left(rooms, since, key=lambda room: room.end)
    last = bisect_left(rooms, until, key=lambda room: room.start)
    return sum(min(room.end, until) - max(room.start, since) for room in rooms[first:last])


def _is_overtaken(history, task, overdue, until, created):
    """Room that went to a later task, of no higher priority, was room for this one."""
    return any(
        other.queue == task.queue
        and other.priority <= task.priority
        and other.start > overdue
        and _arrival(history, other) < until - _NEARLY_TOGETHER
        for other in created
    )
