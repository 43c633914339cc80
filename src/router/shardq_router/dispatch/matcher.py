"""Decides which consumer takes from which shard. A consumer's room lives only here."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush, nsmallest
from itertools import count
from math import ceil
from typing import NamedTuple

from shardq.limits import MAX_BATCH, MAX_PRIORITY
from shardq.v1.task_pb2 import NewTask
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.link.topology import TopologyListener
from shardq_cluster.v1.link_pb2 import Hint, Request, Want
from shardq_router.dispatch.shares import Draw, Shares, Source, take_part

_DEMOTED = 2 * MAX_PRIORITY + 1
# Sharing more finely than this would only make for many small responses.
_SHARED_AMONG = 16
# A queue stays wanted between one poll and the next.
_LINGER_SECONDS = 30
_PEEK_SECONDS = 2


class PlannedTake(NamedTuple):
    shard: str
    queue: str
    rank: int
    tasks: int
    level: float = 0
    tenants: Mapping[str, int] = {}


class Consumer:
    def __init__(self) -> None:
        self.queues: frozenset[str] = frozenset()
        self.room = 0
        self.takes_left = 0
        self.served_at = 0

    def start(self, takes: list[PlannedTake]) -> None:
        """Send these takes. Their tasks have already been deducted from the room."""


@dataclass(slots=True)
class _Demand:
    consumers: set[Consumer] = field(default_factory=set)
    sources: list[Source] = field(default_factory=list)
    # Deliveries owed to demoted tasks.
    credit: float = 0
    # By rank, for those whose tasks have had tenants.
    shares: dict[int, Shares] = field(default_factory=dict)
    served_at: int = 0
    # Every shard has had the chance to send its first hint.
    known: bool = False
    left_at: float = 0


class Matcher(TopologyListener):
    def __init__(self, shards: ShardClient, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._shards = shards
        self._demands: dict[str, _Demand] = {}
        self._ready: set[str] = set()
        self._turns = count(1)
        self._scheduled = False
        shards.topology.listeners.append(self)

    async def attach(self, consumer: Consumer, queues: frozenset[str]) -> bool:
        """True if it had to ask the shards, so that the hints are fresh."""
        self.detach(consumer)
        consumer.queues = queues
        for name in queues:
            self._demands.setdefault(name, _Demand()).consumers.add(consumer)
        unknown = [name for name in queues if not self._demands[name].known]
        if unknown:
            await self.peek(unknown)
            for name in unknown:
                self._demands[name].known = True
        return len(unknown) == len(queues)

    def detach(self, consumer: Consumer) -> None:
        now = time.monotonic()
        for name in consumer.queues:
            self._demands[name].consumers.remove(consumer)
            self._demands[name].left_at = now
        consumer.queues = frozenset()

    async def peek(self, queues: Iterable[str]) -> None:
        """Returns when every reachable shard has said what these queues have now."""
        await self._shards.ask_all(Request(want=Want(add=queues)), _PEEK_SECONDS)

    async def forget_idle_queues(self) -> None:
        while True:
            await asyncio.sleep(_LINGER_SECONDS / 2)
            before = time.monotonic() - _LINGER_SECONDS
            idle = [n for n, d in self._demands.items() if not d.consumers and d.left_at < before]
            for name in idle:
                del self._demands[name]
                self._ready.discard(name)
            # Sent at once, so that a later want cannot overtake it.
            for link in self._shards.topology.leaders.values() if idle else ():
                link.send(Request(want=Want(remove=idle)), lambda _: None)

    def on_leader(self, shard: str) -> None:
        for name in list(self._ready):
            self._replace_sources(name, shard, [])
        if link := self._shards.topology.leaders.get(shard):
            link.send(Request(want=Want(add=self._demands, replace=True)), lambda _: None)

    def on_hints(self, shard: str, hints: Sequence[Hint]) -> None:
        for hint in hints:
            if demand := self._demands.get(name := hint.queue):
                sources = [Source.of(shard, hint, each) for each in hint.ready]
                self._replace_sources(name, shard, sources)
                if _with_room(demand):
                    self.match_soon()

    def expect(self, shard: str, task: NewTask) -> None:
        """Match as if the shard had already hinted at this task."""
        demand = self._demands.get(task.queue)
        if demand and not demand.sources and not task.WhichOneof("when") and _with_room(demand):
            source = Source(MAX_PRIORITY - task.priority, 0, shard, 1)
            self._replace_sources(task.queue, shard, [source])
            self.match_soon()

    def _replace_sources(self, name: str, shard: str, sources: list[Source]) -> None:
        demand = self._demands[name]
        demand.sources = sorted(sources + [each for each in demand.sources if each.shard != shard])
        (self._ready.add if demand.sources else self._ready.discard)(name)
        for rank, shares in demand.shares.items():
            shares.follow([each for each in demand.sources if each.rank == rank], self._now())

    def _now(self) -> int:
        return int(self._clock() * SECOND)

    def match_soon(self) -> None:
        if self._ready and not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self.match)

    def match(self) -> None:
        """Serve queues by their best priority, and in rotation among equals."""
        self._scheduled = False
        takes: defaultdict[Consumer, list[PlannedTake]] = defaultdict(list)
        line = [self._place(name) for name in self._ready if _with_room(self._demands[name])]
        heapify(line)
        while line:
            name = heappop(line)[2]
            demand = self._demands[name]
            if not (with_room := _with_room(demand)):
                continue
            with_room = nsmallest(
                _SHARED_AMONG, with_room, key=lambda each: (-each.room, each.served_at)
            )
            room = sum(min(each.room, MAX_BATCH) for each in with_room)
            for source, tasks, level, tenants in _draw(demand, room, self._now()):
                with_room.sort(key=lambda each: (-each.room, each.served_at))
                left = Counter(tenants) if tenants else None
                for consumer, share in _share(tasks, with_room):
                    whose = take_part(left, share) if left else {}
                    planned = PlannedTake(source.shard, name, source.rank, share, level, whose)
                    takes[consumer].append(planned)
                    consumer.room -= share
                    consumer.takes_left -= 1
                    consumer.served_at = demand.served_at = next(self._turns)
            if demand.sources:
                heappush(line, self._place(name))
            else:
                self._ready.remove(name)
        for consumer, its_takes in takes.items():
            consumer.start(its_takes)

    def _place(self, name: str) -> tuple[int, int, str]:
        """Demotion is within a queue: it does not make one queue yield to another."""
        demand = self._demands[name]
        return demand.sources[0].rank % _DEMOTED, demand.served_at, name


def _with_room(demand: _Demand) -> list[Consumer]:
    return [each for each in demand.consumers if each.room > 0 and each.takes_left > 0]


def _draw(demand: _Demand, room: int, now: int) -> list[Draw]:
    """Choose sources and numbers of tasks, and deduct them until the shards' next hints."""
    best = demand.sources[0]
    demoted = next((each for each in demand.sources if each.rank >= _DEMOTED), None)
    if demoted is None or demoted is best:
        drawn = _draw_like(demand, best, room, now)
    elif (share := demoted.demoted_share) >= 1:
        drawn = _draw_like(demand, demoted, room, now)
    elif (places := _places_for_demoted(demand, demoted, room)) <= 0:
        drawn = _draw_like(demand, best, room, now)
    elif demand.credit > 0:
        drawn = _draw_like(demand, demoted, min(room, places, max(int(demand.credit), 1)), now)
        demand.credit = max(demand.credit - sum(each.tasks for each in drawn), -1)
    else:
        drawn = _draw_like(demand, best, max(int(room * (1 - share)), 1), now)
        demand.credit += sum(each.tasks for each in drawn) * share / (1 - share)
    demand.sources = [each for each in demand.sources if each.has_tasks()]
    return drawn


def _places_for_demoted(demand: _Demand, demoted: Source, room: int) -> int:
    """With tenants, demoted tasks hold no more than their share of the places, however slow."""
    if not any(each.weight for each in demand.sources):
        return room
    fresh, held = (
        sum(each.leased or 0 for each in demand.sources if each.rank == source.rank)
        for source in (demand.sources[0], demoted)
    )
    return ceil(demoted.demoted_share * (fresh + held + room)) - held


def _draw_like(demand: _Demand, best: Source, room: int, now: int) -> list[Draw]:
    """Without tenants the oldest tasks go first. With them, age must not favour one's backlog."""
    same_rank = [each for each in demand.sources if each.rank == best.rank]
    if not any(each.weight for each in same_rank):
        best.tasks -= (tasks := min(best.tasks, room))
        return [Draw(best, tasks)]
    shares = demand.shares.get(best.rank) or demand.shares.setdefault(best.rank, Shares())
    return shares.draw(same_rank, room, now)


def _share(tasks: int, consumers: list[Consumer]) -> list[tuple[Consumer, int]]:
    """Fill the largest rooms first, until they are equal. `consumers` are by falling room."""
    rooms = [min(each.room, MAX_BATCH) for each in consumers]
    served = 1
    while served < len(rooms) and sum(rooms[:served]) - served * rooms[served] < tasks:
        served += 1
    left, spare = divmod(sum(rooms[:served]) - tasks, served)
    shares = [rooms[index] - left - (index >= served - spare) for index in range(served)]
    return [(consumer, share) for consumer, share in zip(consumers, shares, strict=False) if share]
