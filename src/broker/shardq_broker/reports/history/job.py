"""Samples this shard's queues each minute, adds the other shards' samples, and stores the sum.

Every shard stores the whole cluster's history. So it can be read while a shard is down, and
nothing has to move with a slot or be rescued from a shard that is removed. All of this runs
beside the turns, on a connection of its own.
"""

import asyncio
import logging
from collections.abc import AsyncIterator

import psycopg

from shardq_broker.core.rows import DEAD
from shardq_broker.reports.history import rules
from shardq_broker.reports.queues import read_stats
from shardq_broker.store import history
from shardq_broker.store.listings import Readers
from shardq_broker.store.session import first_line
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import LinkCall
from shardq_cluster.format.history import KEPT_HOURS, MINUTE, Figures
from shardq_cluster.format.identity import INTERNAL
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import HistoryRows, MinuteSample, Reply, Request

log = logging.getLogger(__name__)

# Turns get the event loop after each so many queues.
_QUEUES_AT_ONCE = 200
_REST_SECONDS = 0.005
# The shard's time may take a step, so the job never sleeps until the minute's end.
_LOOK_EVERY_SECONDS = 1
_ASK_SECONDS = 1


class Historian:
    def __init__(self, leader: Leader, peers: ShardClient, readers: Readers) -> None:
        self._leader = leader
        self._peers = peers
        self._readers = readers
        shard = leader.shard
        self._counter = shard.states.of(rules.EventCounter)
        is_empty = all(name.startswith(INTERNAL) for name in (*shard.queues, *shard.deleted_queues))
        self._counter.begin(leader.clock.now(), is_empty=is_empty)
        self._owners_at_start: set[str] = set()
        # For the minute that ended last: the shards whose samples are lacking, and the sum so far.
        self._awaited: set[str] = set()
        self._sum: dict[str, Figures] = {}
        self._hour: rules.OpenHour | None = None

    async def run_once(self) -> float:
        clock = self._leader.clock
        try:
            if (now := clock.now()) // MINUTE != self._counter.minute:
                await self._take_sample(now)
            if self._awaited:
                await self._collect(self._counter.minute - 1)
        except psycopg.Error as error:
            log.warning("A minute of the queues' history was not stored: %s", first_line(error))
        return min(_LOOK_EVERY_SECONDS, (MINUTE - clock.now() % MINUTE) / SECOND)

    async def _take_sample(self, now: int) -> None:
        shard, topology = self._leader.shard, self._peers.topology
        self._awaited, self._sum = set(), {}
        queues = [queue for name, queue in shard.queues.items() if not name.startswith(INTERNAL)]
        events = self._counter.end_minute(now, queues)
        surges = {queue.name: queue.take_surge() for queue in queues}
        # A slot whose owner is not known gives the name "", which never answers.
        before, self._owners_at_start = self._owners_at_start, set(topology.owners)
        if events is None:
            return
        gauges: dict[str, Figures] = {}
        among = sum(queue.pending() > 0 for queue in queues)
        async for part in _parts(len(queues)):
            waiting = [queue for queue in queues[part] if queue.pending()]
            due = {}
            if waiting:
                async with self._readers.connection() as connection:
                    read_at = self._leader.clock.now()
                    due = await read_stats(shard, connection, waiting, read_at, among)
            for queue in queues[part]:
                dead, surge = queue.counts.get(DEAD, 0), surges[queue.name]
                if stats := due.get(queue.name):
                    peaks = stats.oldest_due_age.ToMilliseconds(), int(stats.due_is_lower_bound)
                    gauges[queue.name] = stats.pending, stats.due, stats.leased, dead, *peaks, surge
                elif queue.leased or dead or surge:
                    gauges[queue.name] = 0, 0, queue.leased, dead, 0, 0, surge
        sample = shard.states.of(MinuteSample)
        sample.CopyFrom(rules.sample_of(events, gauges))
        sample.minute = self._counter.minute - 1
        self._awaited = before | self._owners_at_start

    async def _collect(self, minute: int) -> None:
        """A minute is stored only once every shard that had slots in it has given its sample."""
        names = sorted(self._awaited)
        asked = [self._peers.ask(name, Request(read_sample=minute), _ASK_SECONDS) for name in names]
        for name, reply in zip(names, await asyncio.gather(*asked), strict=True):
            if reply.HasField("sample"):
                self._awaited.remove(name)
                async for part in _parts(len(reply.sample.queues)):
                    rules.add_sample(self._sum, reply.sample, part)
        if not self._awaited:
            await self._store(minute)

    async def _store(self, minute: int) -> None:
        # Unless this commits, what the rows end with is in doubt.
        hour, self._hour = self._hour, None
        async with self._readers.connection() as connection, history.transaction(connection):
            if not hour or hour.number != minute // 60:
                await history.delete_outside(connection, minute // 60 - KEPT_HOURS, minute // 60)
                hour = rules.OpenHour(
                    minute // 60, await history.queues_in(connection, minute // 60)
                )
            if not await history.add_minute(connection, minute):
                return
            names = sorted(self._sum.keys() | hour.gauges.keys())
            async for part in _parts(len(names)):
                if entries := hour.entries(minute, self._sum, names[part]):
                    await history.append_entries(connection, hour.number, entries)
        self._hour = hour


async def _parts(queues: int) -> AsyncIterator[slice]:
    for start in range(0, queues, _QUEUES_AT_ONCE):
        if start:
            await asyncio.sleep(_REST_SECONDS)
        yield slice(start, start + _QUEUES_AT_ONCE)


async def read_sample(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    sample = leader.shard.states.of(MinuteSample)
    return Reply(sample=sample if sample.minute == call.request.read_sample else None)


async def read_history(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    asked, now = call.request.read_history, leader.clock.now()
    rows = HistoryRows(now=now)
    async with readers.connection() as connection:
        if asked.queues:
            for hour, entries in await history.entries_of(connection, asked.hours, asked.queues):
                rows.hours.append(hour)
                rows.entries.append(entries)
        else:
            rows.minutes.extend(await history.known_minutes(connection))
    queues = filter(None, map(leader.shard.queues.get, asked.running_queues))
    return Reply(
        history=rows, sample=leader.shard.states.of(rules.EventCounter).so_far(now, queues)
    )
