"""The serving end of the link. A node that stands by keeps its links, to say when it takes over."""

import asyncio
from contextlib import closing
from typing import Any

from shardq.limits import LEVEL, MAX_PAYLOAD_BYTES, OLDEST_LEVEL
from shardq_broker.core.clock import Clock
from shardq_broker.core.rows import SERIAL_ROUNDING
from shardq_broker.core.slots import Phase
from shardq_broker.process.rivals import Rivals
from shardq_broker.process.term import Term
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.deadline import Deadline
from shardq_broker.turn.problems import Problems
from shardq_cluster.config.placement import placement_digest
from shardq_cluster.link.frames import Frames
from shardq_cluster.link.topology import Topology
from shardq_cluster.v1.link_pb2 import ConnectRequest, ConnectResponse, Hello, Peer, Reply, Status

_HEARTBEAT_SECONDS = 0.5
# A caller that neither reads nor writes for this long is frozen or cut off.
_SILENT_SECONDS = 20
# Until it has proved itself, a caller can make us hold no more than this.
_HELLO_BYTES = 4096


class LinkService:
    def __init__(
        self, shard: str, topology: Topology, problems: Problems, clock: Clock, rivals: Rivals
    ) -> None:
        self.cluster_id = ""
        self._clock = clock
        self._problems = problems
        self._rivals = rivals
        self._storage_id = 0
        self._shard = shard
        self._topology = topology
        self._term: Term | None = None
        self._callers: set[Caller] = set()
        self._status = Status(shard=shard)
        self._announced: object = None
        self._closing = False
        self._link_tasks: set[asyncio.Task[Any]] = set()
        topology.config.listeners.append(self.announce)
        problems.on_change = rivals.on_change = self.announce

    def use_database(self, storage_id: int) -> None:
        """0 while Postgres is out of reach."""
        self._storage_id = storage_id
        self.announce()

    def serve(self, term: Term | None) -> None:
        self._term = term
        if term:
            term.leader.after_turn = self.announce
            for caller in self._callers:
                term.leader.join(caller)
        self.announce()

    async def close(self) -> None:
        """End each link once its replies have gone out."""
        self._closing = True
        for caller in self._callers:
            caller.sendable.set()
        if self._link_tasks:
            await asyncio.wait(self._link_tasks, timeout=1)

    def announce(self) -> None:
        """Send callers our status. In a turn only problems change: the rest is uncommitted."""
        term, config = self._term, self._topology.config
        problems = self.problems()
        if term and term.leader.in_turn:
            if list(problems.values()) != self._status.problems:
                self._announced = None
                self._send(self._status, problems)
            return
        shard = term.leader.shard if term else None
        versions = shard and (
            shard.slots.version,
            shard.settings_digest,
            shard.cluster_level,
            shard.last_serial | SERIAL_ROUNDING,
        )
        facts = (
            term,
            versions,
            id(config.current),
            problems,
            self.cluster_id,
            self._storage_id,
            self._rivals.candidacy,
            len(self._topology.links),
        )
        if facts == self._announced:
            return
        self._announced = facts
        status = Status(
            shard=self._shard,
            cluster_id=self.cluster_id,
            peers=self._peers(),
            placement_digest=placement_digest(config.current.weights),
            level=LEVEL,
            storage_id=self._storage_id,
            candidacy=self._rivals.candidacy,
        )
        if term and shard:
            status.term, status.settings_digest = term.number, shard.settings_digest
            status.cluster_level = shard.cluster_level
            for queue in shard.queues.values():
                if queue.policy.max_payload != MAX_PAYLOAD_BYTES:
                    status.max_payloads[queue.name] = queue.policy.max_payload
            status.serial_bound = shard.last_serial | SERIAL_ROUNDING
            status.owners.extend([slot.owner for slot in shard.slots.slots])
            status.epochs.extend([slot.epoch for slot in shard.slots.slots])
            status.leaving_slots = len(
                shard.slots.in_phase(Phase.LEAVING, Phase.GIVEN, Phase.CLEARING)
            )
            status.arriving_slots = len(shard.slots.in_phase(Phase.ARRIVING))
        self._send(status, problems)

    def problems(self) -> dict[str, str]:
        """By kind."""
        refused, problems = self._topology.config.problem, self._problems.by_kind()
        return {"file": refused, **problems} if refused else problems

    def _send(self, status: Status, problems: dict[str, str]) -> None:
        status.problems[:], status.problem_kinds[:] = problems.values(), problems
        self._status = status
        for caller in self._callers:
            caller.status = status
            caller.sendable.set()

    def _peers(self) -> list[Peer]:
        """The shards in our file, and those that have left it while they still own slots."""
        topology, config = self._topology, self._topology.config.current
        return [Peer(shard=s.name, nodes=s.nodes, weight=s.weight) for s in config.shards] + [
            Peer(shard=name, nodes=[link.address], weight=-1)
            for name, link in topology.leaders.items()
            if name not in config.weights and name in topology.owners
        ]

    async def serve_link(self, frames: Frames) -> None:
        if task := asyncio.current_task():
            self._link_tasks.add(task)
            task.add_done_callback(self._link_tasks.discard)
        async with asyncio.timeout(_SILENT_SECONDS):
            hello = (await frames.read(ConnectRequest, _HELLO_BYTES)).hello
        if not self._refusal(hello):
            await self._serve_caller(frames, hello)
        await frames.write(
            ConnectResponse(refusal=self._refusal(hello), last=True).SerializeToString()
        )
        await frames.wait_for_hang_up()

    def _refusal(self, hello: Hello) -> str:
        config = self._topology.config
        if not config.credentials.accepts_node(hello.secret):
            return "the caller has none of its access.node_secrets"
        if hello.cluster_name != config.current.cluster.name:
            return f"this is a node of cluster {config.current.cluster.name}"
        if hello.cluster_id and self.cluster_id and hello.cluster_id != self.cluster_id:
            return (
                f"the database of shard {self._shard} was founded as another cluster "
                f"({self.cluster_id}, not {hello.cluster_id})"
            )
        if hello.level < OLDEST_LEVEL:
            return (
                f"the caller is too old for this node, which needs level {OLDEST_LEVEL} of the API "
                "or more; a running cluster is upgraded one release at a time"
            )
        if not hello.router and hello.level < self._topology.level:
            return "every shard has been upgraded, so this older broker cannot join; upgrade it"
        return ""

    async def _serve_caller(self, frames: Frames, hello: Hello) -> None:
        caller = Caller(router=hello.router, level=hello.level)
        caller.status = self._status
        self._callers.add(caller)
        self._rivals.hear_from(caller)
        if self._term:
            self._term.leader.join(caller)
        silence = Deadline(frames.close)
        reading = asyncio.create_task(self._read(frames, caller, silence), name="read a link")
        writing = asyncio.create_task(self._write(frames, caller, hello), name="write a link")
        try:
            await asyncio.wait([reading, writing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            silence.close()
            reading.cancel()
            writing.cancel()
            caller.connected = False
            self._callers.discard(caller)
            self._rivals.forget(caller)
            if self._term:
                self._term.leader.leave(caller)
        for outcome in await asyncio.gather(reading, writing, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _write(self, frames: Frames, caller: Caller, hello: Hello) -> None:
        config = self._topology.config
        checked = config.credentials
        with closing(Deadline(caller.sendable.set)) as heartbeat:
            while checked is config.credentials or not self._refusal(hello):
                checked = config.credentials
                time = 0 if caller.router else self._clock.confirmed_time()
                await frames.write(caller.next_frame(time))
                if not caller.sendable.is_set():
                    if self._closing:
                        return
                    heartbeat.set(_HEARTBEAT_SECONDS)
                    await caller.sendable.wait()

    async def _read(self, frames: Frames, caller: Caller, silence: Deadline) -> None:
        while True:
            silence.set(_SILENT_SECONDS)
            await caller.keeping_up.wait()
            frame = await frames.read(ConnectRequest)
            silence.clear()
            term = self._term
            self._rivals.hear_from(caller)
            for request in frame.requests:
                if request.HasField("testimony"):
                    self._rivals.note(caller, request.testimony)
                    caller.reply(request.id, Reply())
                elif term:
                    term.handle(request, caller)
                else:
                    caller.reply(request.id, Reply(again=True))
            if term:
                if frame.abandoned:
                    term.abandon(caller, list(frame.abandoned))
                await term.leader.inbox.has_room.wait()
