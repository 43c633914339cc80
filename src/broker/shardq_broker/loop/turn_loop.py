"""The shard's one writer, for one term: it takes turns until it stops or Postgres fails it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from random import Random, SystemRandom
from typing import TypeVar

from shardq_broker.core.clock import Clock
from shardq_broker.core.shard import WINDOW_BYTES, Shard, WorkingSet
from shardq_broker.core.slots import SlotTable
from shardq_broker.features.time_steps.commands import follow_step, rewind
from shardq_broker.loop.decision import Decision
from shardq_broker.loop.faults import Faults, TurnFailed
from shardq_broker.loop.features import FEATURES
from shardq_broker.loop.inbox import Inbox
from shardq_broker.loop.recovery import recover
from shardq_broker.loop.timers import ALARMS, LAPSES, SWEEP, TurnTimer
from shardq_broker.metrics.events import TURN_PHASES
from shardq_broker.store import reads, schema, timeline
from shardq_broker.store.session import Connection, drop_connection, fetch, is_outage
from shardq_broker.store.space import storage_problem
from shardq_broker.store.writes import Writer
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.deadline import Deadline
from shardq_broker.turn.problems import Problems
from shardq_broker.turn.turn import Command, Stage, Turn
from shardq_broker.turn.watchers import Watchers
from shardq_cluster.errors import Unreachable
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.problem_kinds import STORAGE
from shardq_cluster.link.shard_client import raise_error
from shardq_cluster.link.witness import HEARTBEAT_SECONDS
from shardq_cluster.telemetry.instruments import Stopwatch
from shardq_cluster.v1.link_pb2 import Reply, Take

T = TypeVar("T")

# A longer gap between writes means that we or Postgres were frozen, so workers could not settle.
_OUTAGE_SECONDS = 2.5
STUCK_SECONDS = 30


class TurnLoop:
    def __init__(
        self,
        connection: Connection,
        shard: Shard,
        writer: Writer,
        clock: Clock,
        faults: Faults,
        last_turn_at: int = 0,
    ) -> None:
        self.shard = shard
        shard.hooks = self._features = [shard.states.of(kind) for kind in FEATURES]
        self.clock = clock
        self.faults = faults
        self.problems = faults.problems
        self.inbox = Inbox()
        self.watchers = Watchers(shard)
        self.after_turn: Callable[[], None] = lambda: None
        # Without a router no worker could settle, so nothing lapses.
        self.reachable = True
        # While set, memory may hold changes that are not committed.
        self.in_turn = False
        self._connection = connection
        self._writer = writer
        self._closed = False
        # Rows may carry times up to this one, from an earlier term's clock.
        self._stamped_until = last_turn_at
        self._written_at = self.clock.monotonic()

    @staticmethod
    async def recover(
        connection: Connection,
        name: str,
        clock: Clock,
        random: Random | None = None,
        window_bytes: int = WINDOW_BYTES,
        faults: Faults | None = None,
    ) -> "TurnLoop":
        slots = SlotTable(name, await schema.read_slots(connection))
        shard = Shard(slots, random or SystemRandom(), window_bytes)
        entries = await reads.journal_entries(connection)
        last_turn_at = await recover(shard, connection, [entry for _, entry in entries], clock)
        faults = faults or Faults(Problems(clock.monotonic), clock.monotonic)
        return TurnLoop(connection, shard, Writer(connection, entries), clock, faults, last_turn_at)

    def submit(self, command: Command) -> None:
        if self._closed:
            command.respond(Reply(again=True))
        else:
            self.inbox.put(command)

    async def perform(
        self,
        work: Callable[[Turn], Awaitable[T]],
        stage: Stage = Stage.CHANGE,
        take: Take | None = None,
    ) -> T:
        answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        results = []

        async def run(turn: Turn) -> Reply:
            results.append(await work(turn))
            return Reply()

        def respond(reply: Reply) -> None:
            if not answer.done():
                answer.set_result(reply)

        self.submit(Command(run, respond, stage, take=take))
        reply = raise_error(await answer)
        if reply.again or reply.in_doubt:
            raise Unreachable(f"shard {self.shard.slots.shard} lost its database")
        return results[0]

    def join(self, caller: Caller) -> None:
        async def run(turn: Turn) -> None:
            turn.watchers.callers.add(caller)
            if caller.router and not self.reachable:
                self.reachable = True
                turn.shard.give_grace()

        self.submit(Command(run, lambda _: None, Stage.OPEN))

    def leave(self, caller: Caller) -> None:
        async def run(turn: Turn) -> None:
            turn.watchers.leave(caller)
            self.reachable = any(other.router for other in turn.watchers.callers)

        self.submit(Command(run, lambda _: None, Stage.OPEN))

    def abandon(self, caller: Caller, numbers: list[int]) -> None:
        async def run(turn: Turn) -> None:
            for number in numbers:
                turn.watchers.stop_waiting((caller, number))

        self.submit(Command(run, lambda _: None))

    async def run(self) -> None:
        """Returns after `close`, once the waiting commands are answered."""
        idle = Deadline(self.inbox.arrived.set)
        stuck = Deadline(partial(drop_connection, self._connection))
        try:
            while self.inbox or not self._closed:
                if not self.inbox:
                    idle.set(self._idle_seconds())
                    await self.inbox.arrived.wait()
                    idle.clear()
                else:
                    await asyncio.sleep(0)
                stuck.set(STUCK_SECONDS)
                await self.take_turn(self._next_commands())
                stuck.clear()
        finally:
            idle.close()
            stuck.close()
            self._closed = True
            while self.inbox:
                for command in self.inbox.next_turn():
                    command.respond(Reply(again=True))
            self.watchers.redirect_waiters(everyone=True)

    def close(self) -> None:
        self._closed = True
        self.inbox.arrived.set()

    def _next_commands(self) -> list[Command]:
        if not self.faults.single_turns:
            return self.inbox.next_turn()
        self.faults.single_turns -= bool(self.inbox)
        return self.inbox.next_turn(single=True)

    async def take_turn(self, commands: list[Command]) -> None:
        """Load, decide, write, and only then answer."""
        shard = self.shard
        turn = Turn(shard, self._connection, self.watchers, self.clock, self._features)
        decision = Decision(turn, commands, self.faults)
        self.in_turn, writing = True, False
        watch = Stopwatch(TURN_PHASES)
        try:
            await self._keep_time(turn)
            await decision.make(self._timers(), watch)
            watch.lap("decide")
            if self._must_write(turn):
                writing = True
                self._written_at = self.clock.monotonic()
                self.clock.note(await self._writer.write(shard))
                if turn.in_transaction:
                    await fetch(self._connection, "COMMIT")
                shard.note_commit()
                watch.lap("write")
            elif turn.must_ask:
                await reads.ping(self._connection)
        except BaseException as error:
            if isinstance(error, Exception) and not is_outage(error):
                decision.fail(error)
                raise TurnFailed from error
            if problem := storage_problem(error):
                # Before the answers, so that a router has the reason for them.
                self.problems.report(STORAGE, problem)
            for command in commands:
                command.respond(Reply(in_doubt=writing, again=not writing))
            raise
        decision.answer()
        shard.trim_windows()
        shard.now = self.clock.now()
        self.watchers.announce()
        turn.drop_bodies()
        shard.work = WorkingSet()
        self.in_turn = False
        self.after_turn()
        watch.lap("answer")

    async def _keep_time(self, turn: Turn) -> None:
        shard, clock, step = self.shard, self.clock, 0
        if clock.is_check_due():
            asked_at = clock.monotonic()
            step = clock.check(await timeline.postgres_time(self._connection), asked_at)
            self.problems.report("clock", clock.problem)
        shard.now = clock.now()
        if step:
            await follow_step(turn, step)
        if self._stamped_until > shard.now:
            await rewind(turn, self._stamped_until)
        self._stamped_until = 0
        if clock.monotonic() - self._written_at > _OUTAGE_SECONDS:
            shard.give_grace()

    def _timers(self) -> list[TurnTimer]:
        timers = [SWEEP, ALARMS, LAPSES] if self.reachable else [SWEEP, ALARMS]
        return [timer for timer in timers if not self.faults.is_suspended(timer.name)]

    def _must_write(self, turn: Turn) -> bool:
        work = self.shard.work
        changed = work.stored or work.leases or work.ended_nonces
        counted = work.settings_dirty or work.counts_dirty
        beat = self.clock.monotonic() - self._written_at >= HEARTBEAT_SECONDS
        return bool(changed or counted) or beat or turn.must_commit or turn.in_transaction

    def _idle_seconds(self) -> float:
        if self.faults.damaged:
            return 0
        due = [timer.due_at(self.shard) for timer in self._timers()]
        next_event = min([*due, self.watchers.next_change()])
        until_beat = self._written_at + HEARTBEAT_SECONDS - self.clock.monotonic()
        return max(min((next_event - self.clock.now()) / SECOND, until_beat), 0)
