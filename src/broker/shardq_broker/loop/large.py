"""Paces the commands that write or read a large task, so that other queues are hardly held up.

A turn takes as long as its bytes do. So such commands get a turn one at a time, with a rest after
each. Any other command then waits for at most one of them.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from shardq_broker.core.large_reads import LargeReads
from shardq_broker.core.rows import DONE
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.turn import Command, Turn
from shardq_cluster.link.large_requests import is_large
from shardq_cluster.v1.link_pb2 import Reply, Request

# The rest is as long as the command took, so that a task whose enqueue has waited can be taken
# before the next one begins. A stall of Postgres must not lengthen it beyond this.
_LONGEST_REST_SECONDS = 1
# A router gives up on a take after a second, and would hand back what came later.
_TAKE_SECONDS = 0.5
# These answer with a task's payload and result.
_READING = {"take", "get", "wait", "cancel", "reschedule", "signal", "named_signal"}


@dataclass(slots=True, eq=False)
class _Waiting:
    command: Command
    caller: Caller
    number: int


class LargeCommands:
    """A link sends one large request at a time, which bounds the bytes that wait here."""

    def __init__(self, submit: Callable[[Command], None]) -> None:
        self._submit = submit
        # Writes, takes and other reads go in rotation, so a flood of one starves no other.
        self._writes: deque[_Waiting] = deque()
        self._takes: deque[_Waiting] = deque()
        self._reads: deque[_Waiting] = deque()
        self._lines = deque([self._writes, self._takes, self._reads])
        self._is_busy = False

    def submit(self, command: Command, request: Request, caller: Caller) -> None:
        """For every command from a link."""
        if is_large(request, command.size):
            self._add(self._writes, _Waiting(command, caller, request.id))
        elif (operation := request.WhichOneof("operation")) in _READING:
            self._submit(self._unless_large(_Waiting(command, caller, request.id), operation))
        else:
            self._submit(command)

    def abandon(self, caller: Caller, numbers: list[int]) -> None:
        """Or a wait would begin after its end had been asked for."""
        for line in self._lines:
            for each in [it for it in line if it.caller is caller and it.number in numbers]:
                line.remove(each)
                each.command.respond(Reply(again=True))

    def close(self) -> None:
        for line in self._lines:
            while line:
                line.popleft().command.respond(Reply(again=True))

    def _unless_large(self, waiting: _Waiting, operation: str | None) -> Command:
        """Only its turn shows whether it would read a large row. If so, it does nothing there."""
        command, is_deferred = waiting.command, False

        async def run(turn: Turn) -> Reply | None:
            nonlocal is_deferred
            reads = turn.shard.states.of(LargeReads)
            reads.allowed = reads.refused = False
            try:
                row = turn.shard.work.rows[command.identities[0]] if command.identities else None
                # A wait for a task that has not ended reads nothing yet.
                if row and (operation != "wait" or row.lane >= DONE) and not reads.admits(row):
                    reply: Reply | None = Reply()
                else:
                    reply = await command.run(turn)
            finally:
                reads.allowed = True
            is_deferred = reads.refused
            return reply

        def respond(reply: Reply) -> None:
            if not is_deferred or reply.again or reply.in_doubt:
                command.respond(reply)
            else:
                self._add(self._takes if command.take else self._reads, waiting)

        return replace(command, run=run, respond=respond)

    def _add(self, line: deque[_Waiting], waiting: _Waiting) -> None:
        line.append(waiting)
        if line is self._takes:
            asyncio.get_running_loop().call_later(_TAKE_SECONDS, self._give_up, waiting)
        if not self._is_busy:
            self._start_next()

    def _give_up(self, take: _Waiting) -> None:
        if take in self._takes:
            self._takes.remove(take)
            take.command.respond(Reply())

    def _start_next(self) -> None:
        self._is_busy = any(self._lines)
        if self._is_busy:
            while not self._lines[0]:
                self._lines.rotate(-1)
            waiting = self._lines[0].popleft()
            self._lines.rotate(-1)
            self._submit(self._timed(waiting))

    def _timed(self, waiting: _Waiting) -> Command:
        command, loop = waiting.command, asyncio.get_running_loop()
        began = loop.time()

        async def run(turn: Turn) -> Reply:
            return await command.run(turn) or Reply(waiting=True)

        def respond(reply: Reply) -> None:
            loop.call_later(min(loop.time() - began, _LONGEST_REST_SECONDS), self._start_next)
            # The link sends its next large request once it hears of this one.
            if not reply.waiting or waiting.caller.level >= 3:
                command.respond(reply)

        return replace(command, run=run, respond=respond)
