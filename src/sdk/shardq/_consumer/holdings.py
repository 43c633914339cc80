"""Which tasks a stream holds, and how many more it wants. No I/O, and no clock of its own."""

from collections import deque

from shardq._model.task import Task
from shardq.limits import MAX_BATCH

# A program that gets through all of `max_held` within this time would mostly wait for the network.
# So the stream fetches ahead as many as the program has settled in this time.
_PACE_SECONDS = 0.1
_MOST_AHEAD = 1000
# What was fetched ahead and is still not needed after this time goes back, for other consumers.
_SURPLUS_SECONDS = 0.25
# Nothing more is fetched while the payloads that wait for a consumer come to this.
WAITING_BYTES = 64 << 20


class Holdings:
    def __init__(self, max_held: int) -> None:
        self.max_held = max_held
        # With when each arrived: those that wait and those that the program has received.
        self.held: dict[Task, float] = {}
        # Of each id, the delivery that came last.
        self._latest: dict[str, Task] = {}
        self._waiting: deque[Task] = deque()
        self._waiting_bytes = 0
        self._settle_times: deque[float] = deque()

    @property
    def receivable(self) -> int:
        received = len(self.held) - len(self._waiting)
        return max(min(len(self._waiting), self.max_held - received), 0)

    def pace(self, now: float) -> int:
        """How many tasks were settled just now."""
        while self._settle_times and self._settle_times[0] < now - _PACE_SECONDS:
            self._settle_times.popleft()
        return len(self._settle_times)

    def room(self, now: float) -> int:
        """Nothing while enough are waiting, so that requests are few and large."""
        if self._waiting_bytes >= WAITING_BYTES:
            return 0
        room = self._wanted(now) - len(self.held)
        return min(room, MAX_BATCH) if room >= len(self._waiting) else 0

    def add(self, task: Task, now: float) -> None:
        """A task that comes again is a new delivery, whose payload or signal may differ."""
        if earlier := self._latest.get(task.id):
            earlier.lease_lost = True
            if earlier in self._waiting:
                self._waiting.remove(earlier)
                self._forget_waiting(earlier)
        self.held[task], self._latest[task.id] = now, task
        self._waiting.append(task)
        self._waiting_bytes += len(task.message.payload)

    def receive(self) -> Task:
        task = self._waiting.popleft()
        self._waiting_bytes -= len(task.message.payload)
        return task

    def remove(self, task: Task, now: float) -> bool:
        """For a task that was received. False if it is no longer held."""
        if task not in self.held:
            return False
        self._forget(task)
        self._settle_times.append(now)
        return True

    def remove_surplus(self, now: float) -> list[Task]:
        surplus = []
        for _ in range(min(len(self.held) - self._wanted(now), len(self._waiting))):
            if self.held[self._waiting[-1]] > now - _SURPLUS_SECONDS:
                break
            surplus.append(self._waiting.pop())
            self._forget_waiting(surplus[-1])
        return surplus

    def remove_unwanted(self, queues: tuple[str, ...]) -> list[Task]:
        """Waiting tasks of other queues, and those whose outcome would not count."""
        unwanted, waiting, self._waiting = [], self._waiting, deque()
        for task in waiting:
            if task.queue in queues and not (task.cancelled or task.lease_lost):
                self._waiting.append(task)
            else:
                unwanted.append(task)
                self._forget_waiting(task)
        return unwanted

    def remove_all(self) -> list[Task]:
        tasks = list(self.held)
        self.held.clear()
        self._latest.clear()
        self._waiting.clear()
        self._waiting_bytes = 0
        return tasks

    def _forget_waiting(self, task: Task) -> None:
        self._waiting_bytes -= len(task.message.payload)
        self._forget(task)

    def _forget(self, task: Task) -> None:
        del self.held[task]
        if self._latest.get(task.id) is task:
            del self._latest[task.id]

    def _wanted(self, now: float) -> int:
        return max(self.max_held, min(self.pace(now), _MOST_AHEAD))
