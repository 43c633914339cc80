"""Commands that wait for a turn."""

import asyncio
from collections import deque

from shardq_broker.turn.turn import Command, Stage

_TURN_TASKS = 4000
_TURN_BYTES = 16 << 20
_FULL_TASKS = 100_000
_FULL_BYTES = 128 << 20


class Inbox:
    def __init__(self) -> None:
        self.arrived = asyncio.Event()
        # Links stop reading while this is clear.
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._urgent: deque[Command] = deque()
        self._bulk: deque[Command] = deque()
        self._tasks = 0
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._urgent) + len(self._bulk)

    def put(self, command: Command) -> None:
        (self._bulk if command.bulk else self._urgent).append(command)
        self._tasks += command.tasks
        self._bytes += command.size
        if self._tasks > _FULL_TASKS or self._bytes > _FULL_BYTES:
            self.has_room.clear()
        self.arrived.set()

    def next_turn(self, *, single: bool = False) -> list[Command]:
        """Urgent and bulk commands each have an allowance, so neither starves the other."""
        if (single and self) or (self._urgent and self._urgent[0].stage is Stage.ALONE):
            commands = [(self._urgent or self._bulk).popleft()]
        else:
            commands = _first_of(self._urgent) + _first_of(self._bulk)
        for command in commands:
            self._tasks -= command.tasks
            self._bytes -= command.size
        if self._tasks <= _FULL_TASKS and self._bytes <= _FULL_BYTES:
            self.has_room.set()
        if not self:
            self.arrived.clear()
        return commands


def _first_of(waiting: deque[Command]) -> list[Command]:
    commands = []
    tasks = size = 0
    while waiting and tasks < _TURN_TASKS and size < _TURN_BYTES:
        if waiting[0].stage is Stage.ALONE:
            break
        commands.append(waiting.popleft())
        tasks += commands[-1].tasks
        size += commands[-1].size
    return commands
