"""Lets a job take the records of an internal queue as they fall due."""

from typing import Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from shardq.limits import MAX_PRIORITY
from shardq_broker.core.records import content_of
from shardq_broker.tasks.delivery.commands import lease_tasks
from shardq_broker.tasks.delivery.loads import read_lane_fronts
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Stage, Turn
from shardq_cluster.v1.link_pb2 import ConnectResponse, Take

M = TypeVar("M", bound=Message)


class LeasedRecord(NamedTuple, Generic[M]):
    token: bytes
    identity: bytes
    id: int
    content: M


class RecordConsumer(Generic[M]):
    def __init__(
        self,
        leader: Leader,
        queue: str,
        kind: type[M],
        at_once: int,
        max_bytes: int = 4 << 20,
        priority: int = 0,
    ) -> None:
        """It wakes only for records of this `priority`, and takes those of a higher one first."""
        self._leader = leader
        self._kind = kind
        self._take = Take(
            queue=queue,
            rank=MAX_PRIORITY - priority,
            count=at_once,
            max_bytes=max_bytes,
            at_least_one=True,
        )
        self._caller = Caller(router=False)
        self._wanted = False

    async def next_records(self) -> list[LeasedRecord[M]]:
        """Waits until some are due. One whose lease the job does not end comes again."""
        if not self._wanted:
            await self._leader.perform(self._want, Stage.OPEN)
            self._wanted = True
        while True:
            await self._caller.sendable.wait()
            hints = ConnectResponse.FromString(self._caller.next_frame()).hints
            hinted = any(each.rank == self._take.rank for hint in hints for each in hint.ready)
            if hinted and (
                taken := await self._leader.perform(self._lease, Stage.TAKE, self._take)
            ):
                return taken

    async def _want(self, turn: Turn) -> None:
        await read_lane_fronts(turn, [turn.watchers.want(self._caller, self._take.queue)])

    async def _lease(self, turn: Turn) -> list[LeasedRecord[M]]:
        leases = await lease_tasks(turn, self._take, None)
        return [
            LeasedRecord(
                each.token, each.row.identity, each.row.id, content_of(each.row, self._kind)
            )
            for each in leases
        ]
