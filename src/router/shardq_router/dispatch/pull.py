"""One Pull call."""

import asyncio
import time
from functools import partial

from shardq.limits import MAX_RESPONSE_BYTES, MAX_WORKER_BYTES
from shardq.v1.task_service_pb2 import PullRequest
from shardq_cluster.errors import Invalid
from shardq_cluster.format.times import SECOND, micros
from shardq_cluster.process.tasks import Wakeup
from shardq_cluster.v1.link_pb2 import Grant, Take
from shardq_router.dispatch.dispatcher import Dispatcher
from shardq_router.dispatch.lease_tracker import LeaseHolder
from shardq_router.dispatch.matcher import Consumer, PlannedTake
from shardq_router.intake.load import Load
from shardq_router.intake.stream import CallStream
from shardq_router.requests import validate
from shardq_router.requests.settle import read_token

_TAKES = 128
_PEEKS = 4


class PullCall(Consumer):
    def __init__(self, dispatcher: Dispatcher, load: Load) -> None:
        super().__init__()
        self._load = load
        self._dispatcher = dispatcher
        self._holder = LeaseHolder()
        self._request = PullRequest()
        self._lease = 0
        self._worker = ""
        self._listed_for: frozenset[str] = frozenset()
        self._bytes_left = 0
        # The present round of takes, best first. None: not answered yet.
        self._grants: list[Grant | None] = []
        self._wakeup = Wakeup()
        self._ended = False

    async def serve(self, stream: CallStream[PullRequest]) -> None:
        following = self._read(stream)
        broken = True
        try:
            while (request := await following) is not None:
                following = self._read(stream)
                await stream.write(await self._answer(request, following))
            # Its successor may be open already.
            self._dispatcher.roster.leave(self)
            if self._holder.tokens:
                # A break also reads as the end; it shows by the cancellation that follows.
                await asyncio.sleep(0.1)
            broken = False
        finally:
            self._ended = True
            if not following.cancel() and not following.cancelled():
                following.exception()
            self._dispatcher.matcher.detach(self)
            self._dispatcher.roster.leave(self)
            for grant in filter(None, self._grants):
                self._dispatcher.release(grant.tokens)
            self._dispatcher.drop_holder(self._holder, cut=broken)

    def _read(self, stream: CallStream[PullRequest]) -> asyncio.Task[PullRequest | None]:
        reading = asyncio.create_task(stream.read(), name="read a Pull")
        reading.add_done_callback(lambda _: self._wakeup.wake())
        return reading

    async def _answer(
        self, request: PullRequest, following: asyncio.Task[PullRequest | None]
    ) -> bytes:
        most = request.max_tasks if request.HasField("max_tasks") else 1
        validate.check_count(most, "max_tasks")
        queues = validate.check_queues(request.queues) if most or request.queues else frozenset()
        validate.check_key(request.worker, "worker", MAX_WORKER_BYTES)
        if queues and (queues, request.worker) != (self._listed_for, self._worker):
            self._listed_for, self._worker = queues, request.worker
            self._dispatcher.roster.join(self, request.worker, queues)
        self._request, self._lease = request, validate.lease_length(request.lease)
        if micros(request.wait) < 0:
            raise Invalid("wait is negative; must be 0 or more")
        give_up = time.monotonic() + micros(request.wait) / SECOND
        if request.held_lease_tokens:
            validate.check_count(len(request.held_lease_tokens), "the number of held_lease_tokens")
            self._dispatcher.leases.adopt(self._holder, map(read_token, request.held_lease_tokens))
        settled = b""
        if request.settlements:
            weight = self._load.admit(request.ByteSize(), draining=True)
            try:
                settled = await self._dispatcher.settle(request)
            finally:
                self._load.release(weight)
        if not most:
            return settled
        self._bytes_left = MAX_RESPONSE_BYTES - len(settled)
        peeked = queues != self.queues and await self._dispatcher.matcher.attach(self, queues)
        response = await self._fetch(most, give_up, following, peeks=int(peeked)) + settled
        # An error would cost a caller the results of its settlements, or the leases that it holds.
        if not (response or self._holder.tokens):
            self._dispatcher.shards.require_deliveries()
        return response

    async def _fetch(
        self, most: int, give_up: float, following: asyncio.Task[PullRequest | None], peeks: int
    ) -> bytes:
        matcher, loop = self._dispatcher.matcher, asyncio.get_running_loop()
        while True:
            if not self._grants:
                self.room, self.takes_left = most, _TAKES
                matcher.match()
            if self._grants:
                while not all(grant is not None for grant in self._grants):
                    await self._wakeup.wait()
                granted = any(grant and grant.tokens for grant in self._grants)
                # If settlements' results leave no room for a task, the next request gets it.
                if (tasks := self._collect()) or granted:
                    return tasks
                continue
            seconds = give_up - time.monotonic()
            overtaken = (
                following.done() and (following.exception() or following.result()) is not None
            )
            if seconds > 0 and not overtaken:
                timer = loop.call_later(min(seconds, 3600), self._wakeup.wake)
                await self._wakeup.wait()
                timer.cancel()
            # Another consumer's open take hides its shard's hint, though it may leave tasks.
            elif not peeks or (peeks < _PEEKS and self.queues & self._dispatcher.open_takes.keys()):
                self.room = 0
                await matcher.peek(self.queues)
                peeks += 1
            else:
                self.room = 0
                return b""

    def start(self, takes: list[PlannedTake]) -> None:
        self.room = 0
        self._grants = [None] * len(takes)
        holder = self._holder if self._request.release_on_disconnect else None
        tasks = sum(planned.tasks for planned in takes)
        for index, planned in enumerate(takes):
            share = self._bytes_left * planned.tasks // tasks
            terms = Take(
                lease=self._lease, max_bytes=share, at_least_one=index == 0, worker=self._worker
            )
            self._dispatcher.take(planned, terms, holder, partial(self._receive, index))
        self._wakeup.wake()

    def _receive(self, index: int, grant: Grant) -> None:
        if self._ended:
            self._dispatcher.release(grant.tokens)
        else:
            self._grants[index] = grant
            self._wakeup.wake()

    def _collect(self) -> bytes:
        """Only the first take may exceed its share of the bytes. Then later ones may not fit."""
        parts: list[bytes] = []
        room = self._bytes_left
        for grant in filter(None, self._grants):
            tasks = grant.tasks
            # A large task passes the limit in any response, so it need not wait for an empty one.
            is_large = len(tasks) > MAX_RESPONSE_BYTES
            if len(tasks) > room and (parts or not is_large):
                self._dispatcher.release(grant.tokens)
            elif tasks:
                parts.append(tasks)
                room -= len(tasks)
        self._grants = []
        return b"".join(parts)
