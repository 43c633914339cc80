"""What commands see during one turn: the shard's memory, and ways to load into it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from shardq.limits import MAX_CHAIN_BYTES
from shardq.v1.task_pb2 import Settlement
from shardq_broker.core.clock import Clock
from shardq_broker.core.hooks import Hooks
from shardq_broker.core.rows import INLINE_BYTES, OF_LARGE_CHAIN, Row
from shardq_broker.core.shard import Shard
from shardq_broker.store import reads
from shardq_broker.store.session import Connection, fetch
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.watchers import Watchers
from shardq_cluster.link.topology import Topology
from shardq_cluster.v1.link_pb2 import Reply, Request, Take

BODY_BYTES = 32 << 20


class Turn:
    def __init__(
        self,
        shard: Shard,
        connection: Connection,
        watchers: Watchers,
        clock: Clock,
        features: Sequence["Feature"],
    ) -> None:
        self.shard = shard
        self.connection = connection
        self.watchers = watchers
        self.clock = clock
        self.features = features
        self.body_bytes_left = BODY_BYTES
        self.in_transaction = False
        # An answer rests on memory alone, so a commit must first prove that we still lead.
        self.must_commit = False
        # Memory has stood in for a read, so some statement must prove that.
        self.must_ask = False
        self._filled: list[Row] = []

    async def load(self, identities: Iterable[bytes]) -> None:
        """Put these identities into the working set."""
        shard, unread = self.shard, []
        rows, leases, parked = shard.work.rows, shard.leases.by_identity, shard.parked.by_identity
        for identity in identities:
            if identity in rows:
                continue
            if identity in leases:
                rows[identity] = leases[identity].row
                self.must_commit = True
            elif identity in parked:
                rows[identity] = parked[identity]
                self.must_ask = True
            else:
                rows[identity] = None
                unread.append(identity)
        if not unread:
            return
        self.must_ask = True
        if unread := shard.identities.maybe_stored(unread):
            self.must_ask = False
            for row in await reads.rows_named(self.connection, unread):
                rows[row.identity] = row

    async def load_bodies(self, rows: Sequence[Row | None], *, payloads: bool = False) -> int:
        """Load details, and payloads if asked, while the turn's budget lasts.

        Returns how many of the leading rows are ready. The others must wait for another turn.
        """
        lacking = []
        ready, awaited = len(rows), self.shard.awaited
        for index, row in enumerate(rows):
            if row and (
                row.details is None
                # If an awaited task ends, its payload is loaded for the answer.
                or (row.payload is None and (payloads or row.identity in awaited))
                or row.flags & OF_LARGE_CHAIN
            ):
                if self.body_bytes_left <= 0:
                    ready = index
                    break
                # If a step finishes, its chain is loaded too.
                self.body_bytes_left -= MAX_CHAIN_BYTES if row.flags & OF_LARGE_CHAIN else row.size
                lacking.append(row)
        await self.load_bodies_regardless(lacking, payloads=payloads)
        return ready

    async def load_whole(self, identity: bytes) -> bool:
        """False if the slot is not served, or the budget is spent: the caller must ask again."""
        await self.load([identity])
        row = self.shard.work.rows[identity]
        return self.shard.slots.serves(identity) and bool(
            await self.load_bodies([row], payloads=True)
        )

    async def load_bodies_regardless(self, rows: Iterable[Row], *, payloads: bool) -> None:
        lacking = [row for row in rows if row.details is None or (payloads and row.payload is None)]
        if lacking:
            await reads.fill_bodies(self.connection, lacking, payloads=payloads)
            self._filled += lacking

    async def begin(self) -> None:
        """For a command that runs SQL of its own, which then commits with the turn's write."""
        if not self.in_transaction:
            self.in_transaction = True
            await fetch(self.connection, "BEGIN")

    def drop_bodies(self) -> None:
        """Once they are written, large bodies leave memory."""
        for row in (*self._filled, *self.shard.work.rows.values()):
            if row and row.size > INLINE_BYTES:
                row.payload = None
                if row.details:
                    row.details = None


class Feature(Hooks):
    """Besides the core's hooks, those that may read rows."""

    async def follow(self, turn: Turn) -> None:
        """Take its notes from the working set, and do what they set off."""

    async def promoted(self, turn: Turn, heads: list[Row]) -> None:
        """These have become the heads of their groups."""

    async def load_settled(self, turn: Turn, settled: list[tuple[Row, Settlement]]) -> None:
        """Load what its `settle` will need."""

    async def revived_through(self, turn: Turn, row: Row) -> Row:
        """The row whose parent, if it has one, must agree to the revival of this finished task."""
        return row


class Stage(Enum):
    """When in its turn a command runs."""

    # Before any change, while memory and Postgres agree.
    OPEN = auto()
    CHANGE = auto()
    # After every change and its consequences.
    TAKE = auto()
    # In a turn of its own.
    ALONE = auto()


@dataclass(slots=True)
class Command:
    # Answers None if the reply comes later, through the watchers.
    run: Callable[[Turn], Awaitable[Reply | None]]
    # Called after the commit.
    respond: Callable[[Reply], None]
    stage: Stage = Stage.CHANGE
    # Loaded before it runs, in one read with the other commands'.
    identities: Sequence[bytes] = ()
    # More of them, which depend on the shard's settings.
    answers: Callable[[Shard], list[bytes]] | None = None
    take: Take | None = None
    tasks: int = 1
    size: int = 0
    # May be overtaken by commands that keep consumers moving.
    bulk: bool = False


@dataclass(slots=True)
class LinkCall:
    """A request from the link, as its handler gets it."""

    request: Request
    # The request's subjects as a list, which is faster to walk than protobuf's.
    subjects: list[bytes]
    caller: Caller
    topology: Topology
