"""Sends requests to whichever shard owns their subjects, and follows moves and takeovers."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardq.protocol.reasons import Reason
from shardq_cluster.errors import ApiError, Unreachable, WrongState
from shardq_cluster.format.identity import slot_of
from shardq_cluster.link.outcomes import AGAIN, UNREACHABLE
from shardq_cluster.link.problem_kinds import OUTAGES, STORAGE
from shardq_cluster.link.topology import Topology
from shardq_cluster.v1.link_pb2 import Reply, Request

PATIENCE_SECONDS = 5.0
_REPLY_SECONDS = 60.0
_RETRY_SECONDS = 0.02
_CHUNK_SUBJECTS = 2000
_CHUNK_BYTES = 4 << 20

Build = Callable[[Sequence[int]], Request]


class InDoubt(Unreachable):
    """The request may have been applied."""


@dataclass(slots=True)
class _Scatter:
    subjects: Sequence[bytes]
    build: Build
    sizes: Sequence[int] | None
    repeatable: bool
    on_reply: Callable[[Reply], None] | None
    outcomes: bytearray


class ShardClient:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology

    async def ask(
        self, shard: str, request: Request, seconds: float | None = _REPLY_SECONDS
    ) -> Reply:
        """One try. Without an answer, the reply says `again` or `in_doubt`."""
        link = self.topology.leaders.get(shard)
        if not link:
            return Reply(again=True)
        answer: asyncio.Future[Reply] = asyncio.Future()

        def on_reply(reply: Reply) -> None:
            if not answer.done():
                answer.set_result(reply)

        number = link.send(request, on_reply, seconds)
        try:
            return await answer
        except asyncio.CancelledError:
            link.abandon(number)
            raise

    async def ask_all(
        self, request: Request, seconds: float = PATIENCE_SECONDS
    ) -> tuple[dict[str, Reply], list[str]]:
        """The replies by shard, and the shards that own slots but gave none."""
        shards = list(self.topology.leaders)
        asked = [self.ask(shard, request, seconds) for shard in shards]
        replies = {
            shard: raise_error(reply)
            for shard, reply in zip(shards, await asyncio.gather(*asked), strict=True)
            if not (reply.again or reply.in_doubt)
        }
        return replies, [name for name in self.topology.shards_with_slots() if name not in replies]

    async def call(
        self,
        request: Request,
        *,
        repeatable: bool = False,
        seconds: float | None = _REPLY_SECONDS,
        patience: float = PATIENCE_SECONDS,
    ) -> Reply:
        """Ask the owner of the request's first subject. Raises the error that it answers."""
        slot = slot_of(request.subjects[0])
        give_up = None
        while True:
            shard, asked_at = self.topology.owners[slot], time.monotonic()
            reply = await self.ask(shard, request, seconds)
            if not (reply.again or reply.in_doubt):
                return reply if reply.revivals else raise_error(reply)
            if reply.in_doubt and not (repeatable or request.request_id):
                raise InDoubt(
                    f"shard {shard} failed during the call; the change may have been applied"
                )
            if seconds is None and time.monotonic() - asked_at > 1:
                # A shard held this wait for a while, so this is a new outage.
                give_up = None
            give_up = give_up or time.monotonic() + patience
            if time.monotonic() >= give_up:
                raise self.unreachable(request.subjects[0])
            await self.topology.changed(_RETRY_SECONDS if shard in self.topology.leaders else 1)

    async def scatter(
        self,
        subjects: Sequence[bytes],
        build: Build,
        *,
        sizes: Sequence[int] | None = None,
        repeatable: bool = False,
        on_reply: Callable[[Reply], None] | None = None,
    ) -> bytearray:
        """An outcome for each subject. Subjects of one slot apply in order.

        `build` makes the request for some indexes; `sizes` are their bytes, if they may be large.
        """
        outcomes = bytearray([UNREACHABLE]) * len(subjects)
        if parts := self._by_owner(subjects, range(len(subjects))):
            batch = _Scatter(subjects, build, sizes, repeatable, on_reply, outcomes)
            await self._spread(batch, parts, time.monotonic() + PATIENCE_SECONDS)
        return outcomes

    async def _spread(self, batch: _Scatter, parts: dict[str, list[int]], give_up: float) -> None:
        while len(parts) == 1:
            [(shard, indexes)] = parts.items()
            left = chunk = _first_chunk(indexes, batch.sizes)
            if shard in self.topology.leaders:
                request = batch.build(chunk)
                request.subjects.extend(map(batch.subjects.__getitem__, chunk))
                reply = raise_error(await self.ask(shard, request))
                if batch.on_reply:
                    batch.on_reply(reply)
                if reply.in_doubt and not batch.repeatable:
                    return
                left = _record(reply.outcomes, chunk, batch.outcomes)
            if not (indexes := left + indexes[len(chunk) :]):
                return
            if len(left) < len(chunk):
                give_up = time.monotonic() + PATIENCE_SECONDS
            elif (patience := give_up - time.monotonic()) <= 0:
                return
            else:
                serving = shard in self.topology.leaders
                await self.topology.changed(_RETRY_SECONDS if serving else patience)
            parts = self._by_owner(batch.subjects, indexes)
        spreading = [self._spread(batch, {shard: part}, give_up) for shard, part in parts.items()]
        await asyncio.gather(*spreading)

    def require_level(self, level: int, feature: str) -> None:
        """A broker of a lower level would drop or misread it."""
        topology = self.topology
        if topology.level >= level:
            return
        for name in topology.leaders:
            if (status := topology.status_of(name)) and status.level < level:
                raise WrongState(
                    f"{feature} needs every broker upgraded, and shard {name}'s is not",
                    Reason.UPGRADE_NEEDED,
                )
        raise Unreachable(f"{feature} needs every broker upgraded, and not all have answered yet")

    def unreachable(self, subject: bytes) -> Unreachable:
        shard = self.topology.owners[slot_of(subject)]
        if not shard and (outdated := self.topology.outdated_shards()):
            return Unreachable(f"the broker of shard {min(outdated)} is too old; upgrade it")
        if not shard:
            return Unreachable("no shard has answered yet; are the brokers running, after `init`?")
        return self.out_of_reach(shard)

    def out_of_reach(self, shard: str) -> Unreachable:
        cause = OUTAGES.get(self.topology.outage_of(shard))
        return Unreachable(f"shard {shard} is out of reach" + (f": {cause}" if cause else ""))

    def require_deliveries(self) -> None:
        """Raises if a shard cannot write, or if none has served for a while and one says why."""
        topology = self.topology
        lasting = not topology.leaders and time.monotonic() - topology.led_at > PATIENCE_SECONDS
        for link in topology.links.values():
            if (status := link.status) and status.problem_kinds:
                outage = topology.outage_of(status.shard)
                if outage == STORAGE or (outage and lasting):
                    raise self.out_of_reach(status.shard)

    def _by_owner(self, subjects: Sequence[bytes], indexes: Sequence[int]) -> dict[str, list[int]]:
        owners = self.topology.owners
        parts = defaultdict(list)
        for index in indexes:
            subject = subjects[index]
            parts[owners[subject[0] << 8 | subject[1]]].append(index)
        return parts


def raise_error(reply: Reply) -> Reply:
    if reply.error_code:
        raise ApiError.from_reply(reply)
    return reply


def _first_chunk(indexes: list[int], sizes: Sequence[int] | None) -> list[int]:
    chunk = indexes[:_CHUNK_SUBJECTS]
    if sizes and sum(map(sizes.__getitem__, chunk)) > _CHUNK_BYTES:
        total = 0
        for taken, index in enumerate(chunk):
            total += sizes[index]
            if total > _CHUNK_BYTES and taken:
                return chunk[:taken]
    return chunk


def _record(answered: bytes, chunk: list[int], outcomes: bytearray) -> list[int]:
    """Returns the indexes that must be sent again."""
    if not answered:
        return chunk
    left = []
    for index, outcome in zip(chunk, answered, strict=True):
        if outcome == AGAIN:
            left.append(index)
        else:
            outcomes[index] = outcome
    return left
