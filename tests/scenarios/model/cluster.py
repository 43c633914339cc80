"""One leader with its jobs and a router, where nothing happens until the model picks it."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from shardq._client import caller
from shardq._transport.methods import _ERRORS
from shardq.limits import LEVEL
from shardq_broker.core.shard import Shard
from shardq_broker.core.slots import Slot, SlotTable
from shardq_broker.features.forwarding.job import Forwarder
from shardq_broker.features.operations.job import BulkRunner
from shardq_broker.features.workflows.job import Cleaner
from shardq_broker.loop.dispatch import dispatch
from shardq_broker.loop.faults import Faults
from shardq_broker.loop.turn_loop import TurnLoop
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.problems import Problems
from shardq_broker.turn.turn import Command, Stage
from shardq_cluster.errors import ApiError
from shardq_cluster.format.identity import SLOT_COUNT
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Reply, Request
from shardq_router.requests.settle import settle
from shardq_router.services.operations import OperationCalls
from shardq_router.services.tasks import TaskService
from tests.broker.harness import START, HarnessClock
from tests.scenarios.model.memory import Table

JOBS = "forwarder", "cleaner", "bulk runner"
# In microseconds. No two turns have the same time.
_TICK = 100
_PAUSE_TICKS = 3
# More than one look takes. Else two callers that wait for a job would keep every turn from it.
_POLL_TICKS = 8
_PACED = (
    "shardq_broker.features.operations.job",
    "shardq_broker.reports.search",
    "shardq_cluster.link.revival",
    "shardq_cluster.link.shard_client",
)
_actor, _cluster = ContextVar("actor"), ContextVar("cluster")


@dataclass(eq=False)
class Waiting:
    """A command for a turn, or a report, that someone has asked for."""

    actor: object
    command: Command | Callable
    # The number of turns before it.
    since: int
    request: Request | None = None


class _Strict(Faults):
    def note(self, error, doing):
        raise error


@cache
def _every_slot():
    return SlotTable("a", [Slot(number, "a", 1) for number in range(SLOT_COUNT)])


class _Topology:
    owners = ("a",) * SLOT_COUNT
    level = LEVEL
    max_payloads = MaxPayloads([{}])

    def __init__(self):
        self.leaders = {"a": None}

    def shards_with_slots(self):
        return ["a"]

    def outage_of(self, shard):
        return ""

    async def changed(self, seconds):
        await _pause(seconds)


def _monotonic():
    return _cluster.get().now / SECOND


async def _pause(seconds):
    sleeper = asyncio.get_running_loop().create_future()
    cluster = _cluster.get()
    ticks = _PAUSE_TICKS + _POLL_TICKS * cluster.other_operators()
    cluster.sleepers[sleeper] = cluster.now + ticks * _TICK
    await sleeper


@contextmanager
def time_stood_in():
    """Whoever would sleep or read the time of the process goes by the present cluster."""
    clock = SimpleNamespace(monotonic=_monotonic)
    pauses = SimpleNamespace(**{**vars(asyncio), "sleep": _pause})
    with ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, _PACED)):
            for name, stand_in in (("time", clock), ("asyncio", pauses)):
                stack.enter_context(patch.object(module, name, stand_in, create=True))
        yield


class DirectCaller(caller.Caller):
    """Calls the router's services directly."""

    cluster = None

    def __init__(self):
        super().__init__(find_endpoint=None, timeout=0, runtime=None, propagated={})

    def connection(self):
        return SimpleNamespace(size_limit=SimpleNamespace(allows=lambda request: True))

    async def call(self, request, seconds=None):
        name = request.DESCRIPTOR.name.removesuffix("Request")
        method = getattr(self.cluster.tasks, name, None) or getattr(self.cluster, name)
        try:
            response = await method(type(request).FromString(request.SerializeToString()))
        except ApiError as error:
            refusal = _ERRORS[error.code.value[0]](str(error))
            refusal.reason = error.reason
            raise refusal from None
        if isinstance(response, bytes):
            kind = request.DESCRIPTOR.file.message_types_by_name[f"{name}Response"]
            return kind._concrete_class.FromString(response)
        return response


class Cluster(ShardClient, OperationCalls):
    """The link that the router and the jobs share. `watch` hears of each command's effect."""

    def __init__(self, watch, harness=None):
        """With a harness it runs on Postgres, and keeps the table only for comparison."""
        super().__init__(_Topology())
        self.now, self.turns, self.table, self.waiting = START, 0, Table(), []
        self.clock = HarnessClock(self)
        self.caller = Caller(router=True)
        # The actors whose next answer is lost on its way back.
        self.unlucky = set()
        # Until when each sleeps.
        self.sleepers = {}
        self._operators = set()
        _cluster.set(self)
        self._shards, self._watch, self._running = self, watch, []
        self._connection = harness.connection if harness else self.table
        faults = _Strict(Problems(self.clock.monotonic), self.clock.monotonic)
        shard, self._writer = Shard(_every_slot(), Random(0)), None
        shard.identities.start_reading(shard.slots.served)
        shard.identities.add_page([], is_last=True)
        if harness:
            shard, self._writer = harness.leader.shard, harness.leader._writer
        shard.now, shard.unverified_from, shard.cluster_level = START, 0, LEVEL
        self.shard = shard
        self.leader = TurnLoop(self._connection, shard, self, self.clock, faults)
        self.leader.submit = self._submit
        dispatcher = SimpleNamespace(
            expect=lambda *_: None, settle=lambda request: settle(self, request, lambda _: None)
        )
        self.tasks = TaskService(self, dispatcher, None)
        jobs = Forwarder(self.leader, self), Cleaner(self.leader), BulkRunner(self.leader, self)
        for name, job in zip(JOBS, jobs, strict=True):
            self.start(name, _repeat, job)

    def _submit(self, command, request=None):
        self.waiting.append(Waiting(_actor.get(), command, self.turns, request))

    def start(self, actor, function, *arguments):
        async def run():
            _actor.set(actor)
            await function(*arguments)

        self._running.append(asyncio.create_task(run()))
        if actor == "operator":
            self._operators.add(self._running[-1])

    def other_operators(self):
        """How many of their calls are under way, beside the present one."""
        return len(self._operators.intersection(self._running) - {asyncio.current_task()})

    async def breathe(self):
        """Lets everyone go on until they wait for the shard."""
        ready = asyncio.get_running_loop()._ready
        while ready:
            await asyncio.sleep(0)
        # Jobs are woken in the order of a set, which differs from play to play.
        self.waiting.sort(key=lambda each: (each.since, _job_number(each)))
        for task in [task for task in self._running if task.done()]:
            self._running.remove(task)
            task.result()

    async def stop(self):
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def ask(self, shard, request, seconds=None):
        request, actor = Request.FromString(request.SerializeToString()), _actor.get()
        answer = asyncio.get_running_loop().create_future()
        command = dispatch(request, self.caller, self.topology)
        if isinstance(command, Command):
            command.respond = answer.set_result
        else:
            report, readers = command, SimpleNamespace(connection=self._reader)

            async def command():
                answer.set_result(await report(self.leader, readers))

        self._submit(command, request)
        reply = await answer
        if actor in self.unlucky:
            self.unlucky.remove(actor)
            return Reply(in_doubt=True)
        return reply

    def _reader(self):
        return nullcontext(self._connection)

    async def turn(self, chosen=()):
        """Reports come first, since they read what is committed."""
        commands = []
        self.turns += 1
        for each in chosen:
            if not isinstance(each.command, Command):
                await each.command()
            elif commands and Stage.ALONE in (commands[0].stage, each.command.stage):
                continue
            else:
                commands.append(self._watched(each))
            self.waiting.remove(each)
        if commands or not chosen:
            self.now += _TICK
            await self.leader.take_turn(commands)
        for sleeper in [each for each, until in self.sleepers.items() if until <= self.now]:
            del self.sleepers[sleeper]
            sleeper.set_result(None)
        await self.breathe()

    def _watched(self, waiting):
        run = waiting.command.run

        async def watched(turn):
            # Timers and the consequences of other commands may have come in between.
            self._watch()
            reply = await run(turn)
            self._watch(waiting, reply)
            return reply

        waiting.command.run = watched
        return waiting.command

    async def write(self, shard):
        self._watch()
        await self.table.write(shard)
        if self._writer:
            await self._writer.write(shard)


def _job_number(waiting):
    return JOBS.index(waiting.actor) if waiting.actor in JOBS else -1


async def _repeat(job):
    while True:
        await job.run_once()
