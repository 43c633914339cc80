"""One Subscribe call."""

import asyncio
from collections import deque
from functools import partial

from shardq.limits import MAX_IN_FLIGHT, MAX_RESPONSE_BYTES, MAX_WORKER_BYTES
from shardq.v1.task_service_pb2 import SubscribeRequest
from shardq_cluster.v1.link_pb2 import Grant, Take
from shardq_router.dispatch.dispatcher import Dispatcher
from shardq_router.dispatch.lease_tracker import LeaseHolder
from shardq_router.dispatch.matcher import Consumer, PlannedTake
from shardq_router.intake.stream import CallStream
from shardq_router.requests import validate

_HEARTBEAT_SECONDS = 5
# These two bound what a subscriber that does not read can make us hold.
_UNSENT_GRANTS = 8
_GRANT_BYTES = 1 << 20


class Subscription(Consumer):
    def __init__(self, dispatcher: Dispatcher, request: SubscribeRequest) -> None:
        super().__init__()
        self._wanted = validate.check_queues(request.queues)
        self._window = request.max_in_flight if request.HasField("max_in_flight") else 1
        validate.check_count(self._window, "max_in_flight", 1, MAX_IN_FLIGHT)
        lease = validate.lease_length(request.lease)
        validate.check_key(request.worker, "worker", MAX_WORKER_BYTES)
        self._terms = Take(
            worker=request.worker, lease=lease, max_bytes=_GRANT_BYTES, at_least_one=True
        )
        self._cut = request.release_on_disconnect
        self._dispatcher = dispatcher
        self._holder = LeaseHolder(self._count_room)
        self._asked = 0
        # Each with the number of takes that it counts as. The sum includes the one being written.
        self._unsent: deque[tuple[int, Grant]] = deque()
        self._unsent_weight = 0
        self._sendable = asyncio.Event()
        self._ended = False

    async def serve(self, stream: CallStream[None]) -> None:
        loop = asyncio.get_running_loop()
        try:
            self._dispatcher.roster.join(self, self._terms.worker, self._wanted)
            await self._dispatcher.matcher.attach(self, self._wanted)
            await stream.write(b"")
            self.takes_left = _UNSENT_GRANTS
            self._count_room()
            while True:
                heartbeat = loop.call_later(_HEARTBEAT_SECONDS, self._sendable.set)
                await self._sendable.wait()
                heartbeat.cancel()
                if not self._unsent:
                    await stream.write(b"")
                while self._unsent:
                    # From here on the client may have the tasks, so they are not released.
                    weight, grant = self._unsent.popleft()
                    await stream.write(grant.tasks)
                    del grant
                    self.takes_left += weight
                    self._unsent_weight -= weight
                    self._count_room()
                self._sendable.clear()
        finally:
            self._ended = True
            self._dispatcher.matcher.detach(self)
            self._dispatcher.roster.leave(self)
            for _, grant in self._unsent:
                self._dispatcher.release(grant.tokens)
            self._dispatcher.drop_holder(self._holder, cut=self._cut)

    def start(self, takes: list[PlannedTake]) -> None:
        for planned in takes:
            self._asked += planned.tasks
            self._dispatcher.take(
                planned, self._terms, self._holder, partial(self._receive, planned)
            )

    def _receive(self, planned: PlannedTake, grant: Grant) -> None:
        self._asked -= planned.tasks
        if self._ended:
            self._dispatcher.release(grant.tokens)
        elif (weight := _weight_of(grant.tasks)) > 1 and self._unsent_weight > _UNSENT_GRANTS:
            # It was asked for before the others were known to be large.
            self._dispatcher.release(grant.tokens)
            self.takes_left += 1
        elif grant.tokens:
            self.takes_left -= weight - 1
            self._unsent_weight += weight
            self._unsent.append((weight, grant))
            self._sendable.set()
        else:
            self.takes_left += 1
        self._count_room()

    def _count_room(self) -> None:
        self.room = self._window - len(self._holder.tokens) - self._asked
        if self.room > 0:
            self._dispatcher.matcher.match_soon()


def _weight_of(tasks: bytes) -> int:
    """No more is asked for until a large task has been sent."""
    return _UNSENT_GRANTS if len(tasks) > MAX_RESPONSE_BYTES else 1
