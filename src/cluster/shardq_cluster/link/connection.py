"""The calling end of the link to one broker node."""

import asyncio
import logging
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import count

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.format.times import SECOND
from shardq_cluster.format.wire import Heads, nested
from shardq_cluster.link.frames import Dial, Frames
from shardq_cluster.link.large_requests import is_large
from shardq_cluster.process.tasks import BackgroundTasks, Wakeup
from shardq_cluster.v1.link_pb2 import ConnectRequest, ConnectResponse, Hello, Reply, Request
from shardq_cluster.v1.link_pb2 import Status as NodeStatus

log = logging.getLogger(__name__)

OnReply = Callable[[Reply], None]

_REQUEST = Heads(ConnectRequest.REQUESTS_FIELD_NUMBER)
_TLS_FAILED = (
    "TLS failed; its certificate must name this address, or tls.node_name, and come from tls.ca"
)

# A broker sends a frame twice a second.
_STALLED_SECONDS = 1.5
_DEAD_SECONDS = 5
_HEARTBEAT_SECONDS = 2
# One check serves every request's deadline, since a timer each would cost more than sending it.
_CHECK_SECONDS = 0.25
_FRAME_BYTES = 8 << 20
# Enqueues past this wait here, where takes and settlements can overtake them.
_BULK_WINDOW = 8 << 20
_BULK_BYTES_FOR_TASK = 1000
# The most that a frame adds to its request. What is large here must be so for the broker too.
_FRAMING_BYTES = 6

# A request's number, a frame with it alone, and its count of subjects. Joined frames merge.
_Waiting = tuple[int, bytes, int]


class Link:
    """Reconnects for ever. Every request gets exactly one reply, if need be made up here."""

    def __init__(
        self,
        address: str,
        config: ConfigWatcher,
        dial: Dial,
        hello: Callable[[], Hello],
        on_change: Callable[["Link"], None],
        on_frame: Callable[["Link", ConnectResponse], None],
    ) -> None:
        self.address = address
        self.status: NodeStatus | None = None
        self.stalled = False
        self.refusal = ""
        # The node has answered, or an attempt to reach it has ended.
        self.tried = False
        self._config = config
        self._dial = dial
        self._hello = hello
        self._on_change = on_change
        self._on_frame = on_frame
        self._ids = count(1)
        self._urgent: deque[_Waiting] = deque()
        self._bulk: deque[_Waiting] = deque()
        self._large: deque[_Waiting] = deque()
        # The number of the large request that the node is working on, or 0.
        self._large_sent = 0
        self._abandoned: list[int] = []
        self._callbacks: dict[int, OnReply] = {}
        self._deadlines: dict[int, float] = {}
        self._bulk_sent: dict[int, int] = {}
        self._bulk_load = 0
        self._sendable = Wakeup()
        self._silent_checks = 0
        # The time that the node last told us, and when that was by our monotonic clock.
        self._told: tuple[int, float] | None = None

    def peer_time(self) -> int:
        """The time by the node's count. 0 if it is down, or is not sure of the time."""
        if not (self.status and self._told):
            return 0
        told, at = self._told
        return told + int((time.monotonic() - at) * SECOND)

    def send(self, request: Request, on_reply: OnReply, seconds: float | None = None) -> int:
        """Returns a number for `abandon`. Soon after `seconds`, the reply is `in_doubt`."""
        number = request.id = next(self._ids)
        self._callbacks[number] = on_reply
        if seconds:
            self._deadlines[number] = time.monotonic() + seconds
        frame = nested(_REQUEST, request)
        if is_large(request, len(frame) - _FRAMING_BYTES):
            waiting = self._large
        else:
            waiting = self._bulk if request.HasField("enqueue") else self._urgent
        waiting.append((number, frame, len(request.subjects)))
        self._sendable.wake()
        return number

    def abandon(self, number: int) -> None:
        """Forget a request. If it has not been sent, it never will be."""
        if self._callbacks.pop(number, None):
            self._abandoned.append(number)
            if self._large:
                # Or callers that give up and try again would pile up their payloads here.
                self._large = deque(each for each in self._large if each[0] != number)
            self._sendable.wake()

    def fail_requests(self) -> None:
        unsent = {number for number, _, _ in (*self._urgent, *self._bulk, *self._large)}
        callbacks, self._callbacks = self._callbacks, {}
        self._urgent.clear()
        self._bulk.clear()
        self._large.clear()
        self._bulk_sent.clear()
        self._bulk_load = self._large_sent = 0
        for number, on_reply in callbacks.items():
            on_reply(Reply(again=True) if number in unsent else Reply(in_doubt=True))

    async def run(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                await self._run_connection()
            finally:
                was_up, self.status, self.tried = self.status, None, True
                if was_up:
                    self._on_change(self)
                self.fail_requests()
            if was_up:
                log.info("Lost the link to %s", self.address)
            failures = 0 if time.monotonic() - began > 1 else failures + 1
            await asyncio.sleep(1 if self.refusal else min(0.02 * failures, 0.25))

    def _note_refusal(self, refusal: str) -> None:
        if refusal and refusal != self.refusal:
            log.error("%s refuses the link: %s", self.address, refusal)
        self.refusal = refusal

    async def _run_connection(self) -> None:
        self._silent_checks = 0
        self._abandoned.clear()
        async with BackgroundTasks() as tasks:
            over = asyncio.Event()
            tasks.start(f"read from {self.address}", self._read(tasks, over))
            tasks.start(f"listen for {self.address}", self._keep_checking(over))
            await tasks.until(over)

    async def _read(self, tasks: BackgroundTasks, over: asyncio.Event) -> None:
        try:
            with closing(await self._dial(self.address, self._config.credentials.tls)) as frames:
                tasks.start(f"write to {self.address}", self._write(frames))
                while not (frame := await frames.read(ConnectResponse)).last:
                    self._receive(frame)
                self._note_refusal(frame.refusal)
        except OSError as error:
            in_handshake = isinstance(error, ssl.SSLError) and not self.status
            self._note_refusal(_TLS_FAILED if in_handshake else "")
        over.set()

    def _receive(self, frame: ConnectResponse) -> None:
        self._silent_checks = 0
        self._told = (frame.time, time.monotonic()) if frame.time else None
        if frame.HasField("status") or self.stalled:
            if frame.HasField("status"):
                self.status = NodeStatus()
                self.status.CopyFrom(frame.status)
            self.stalled, self.refusal, self.tried = False, "", True
            self._on_change(self)
        self._on_frame(self, frame)

    def deliver(self, reply: Reply) -> None:
        if load := self._bulk_sent.pop(reply.id, 0):
            self._bulk_load -= load
            if self._bulk:
                self._sendable.wake()
        if reply.id == self._large_sent:
            self._large_sent = 0
            if self._large:
                self._sendable.wake()
        if not reply.waiting and (on_reply := self._callbacks.pop(reply.id, None)):
            on_reply(reply)

    async def _keep_checking(self, over: asyncio.Event) -> None:
        for checks in count(1):
            await asyncio.sleep(_CHECK_SECONDS)
            self._give_up_overdue()
            if checks * _CHECK_SECONDS % _HEARTBEAT_SECONDS == 0:
                self._sendable.wake()
            # Counted in checks and not by the clock, so our own freeze is not blamed on the node.
            self._silent_checks += 1
            silence = self._silent_checks * _CHECK_SECONDS
            if silence > _STALLED_SECONDS and self.status and not self.stalled:
                self.stalled = True
                self._on_change(self)
            if silence >= _DEAD_SECONDS:
                break
        over.set()

    def _give_up_overdue(self) -> None:
        now, callbacks = time.monotonic(), self._callbacks
        self._deadlines = {each: at for each, at in self._deadlines.items() if each in callbacks}
        for number in [each for each, at in self._deadlines.items() if at <= now]:
            on_reply = callbacks[number]
            self.abandon(number)
            on_reply(Reply(in_doubt=True))

    async def _write(self, frames: Frames) -> None:
        hello = self._hello()
        hello.secret = self._config.credentials.node_secret
        # A failed write is followed by a failed read, which has the reason.
        with suppress(OSError):
            await frames.write(ConnectRequest(hello=hello).SerializeToString())
            while True:
                if not (self._abandoned or self._next_line()):
                    await self._sendable.wait()
                # An empty one is a heartbeat.
                await frames.write(self._next_frame())

    def _next_line(self) -> deque[_Waiting] | None:
        """The requests whose first is to go next. It is false if none may."""
        return (
            self._urgent
            or (self._bulk if self._bulk_load < _BULK_WINDOW else None)
            or (None if self._large_sent else self._large)
        )

    def _next_frame(self) -> bytes:
        parts, room = [], _FRAME_BYTES
        if self._abandoned:
            parts.append(ConnectRequest(abandoned=self._abandoned).SerializeToString())
            self._abandoned.clear()
        while room > 0 and (line := self._next_line()):
            number, frame, subjects = line.popleft()
            if number not in self._callbacks:
                continue
            if line is self._bulk:
                load = self._bulk_sent[number] = max(len(frame), subjects * _BULK_BYTES_FOR_TASK)
                self._bulk_load += load
            elif line is self._large:
                self._large_sent = number
            parts.append(frame)
            room -= len(frame)
        return b"".join(parts)
