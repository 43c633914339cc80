"""The link's connection: protobuf messages over TCP, each after its length in four bytes."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any, Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from shardq.protocol.addresses import split_address
from shardq_cluster.config.tls import Tls
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.process.listening import listening_socket, renewing_context
from shardq_cluster.process.tasks import Wakeup

M = TypeVar("M", bound=Message)

_LARGEST_FRAME = 128 << 20
# Reading pauses at this, unless a larger frame is awaited.
_BUFFER_BYTES = 4 << 20
_FAREWELL_SECONDS = 1


class Frames(Protocol):
    """One end of a link. However it ends, and whatever arrives, the error is an OSError."""

    async def read(self, kind: type[M], largest: int = ...) -> M: ...

    async def write(self, frame: bytes) -> None: ...

    async def wait_for_hang_up(self) -> None: ...

    def close(self) -> None: ...


Dial = Callable[[str, Tls | None], Awaitable[Frames]]


class _TcpFrames(asyncio.Protocol):
    """asyncio's streams would do, but they take several times the CPU for a small frame."""

    _transport: asyncio.Transport

    def __init__(self, on_connected: Callable[["_TcpFrames"], None] = lambda _: None) -> None:
        self._on_connected = on_connected
        self._input = bytearray()
        self._awaited_bytes = 0
        self._end: OSError | None = None
        self._is_reading = self._may_write = True
        self._arrival, self._room = Wakeup(), Wakeup()

    async def read(self, kind: type[M], largest: int = _LARGEST_FRAME) -> M:
        pending = self._input
        while len(pending) < 4:
            await self._more_input(4)
        end = 4 + int.from_bytes(pending[:4])
        if end > 4 + largest:
            raise ConnectionError("the link carries something else")
        while len(pending) < end:
            await self._more_input(end)
        frame = bytes(memoryview(pending)[4:end])
        del pending[:end]
        self._awaited_bytes = 0
        try:
            return kind.FromString(frame)
        except DecodeError:
            raise ConnectionError("the link carries something else") from None

    async def write(self, frame: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionError("the link has ended")
        self._transport.writelines([len(frame).to_bytes(4), frame])
        while not self._may_write:
            await self._room.wait()

    async def wait_for_hang_up(self) -> None:
        """Closing with input unread resets the connection, which can lose our last frame."""
        async with asyncio.timeout(_FAREWELL_SECONDS):
            while not self._end:
                self._input.clear()
                await self._more_input(1)

    def close(self) -> None:
        self._transport.abort()
        self._input.clear()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._on_connected(self)

    def data_received(self, data: bytes) -> None:
        self._input += data
        if len(self._input) >= self._awaited_bytes:
            self._arrival.wake()
            if len(self._input) > _BUFFER_BYTES and self._is_reading:
                self._is_reading = False
                self._transport.pause_reading()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._end = error if isinstance(error, OSError) else ConnectionError("the link has ended")
        self._arrival.wake()
        self.resume_writing()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._room.wake()

    def _more_input(self, size: int) -> Awaitable[None]:
        """Until there are so many bytes, or the link ends."""
        if self._end:
            raise self._end
        self._awaited_bytes = size
        if not self._is_reading:
            self._is_reading = True
            self._transport.resume_reading()
        return self._arrival.wait()


async def dial(address: str, tls: Tls | None) -> Frames:
    host, port = split_address(address)
    context, name = (tls.calling_context, tls.node_name or host) if tls else (None, None)
    _, frames = await asyncio.get_running_loop().create_connection(
        _TcpFrames, host, port, ssl=context, server_hostname=name
    )
    return frames


async def accept(
    address: str, config: ConfigWatcher, serve: Callable[[Frames], Awaitable[None]]
) -> asyncio.Server:
    # The event loop holds its tasks only weakly.
    serving: set[asyncio.Task[None]] = set()

    async def answer(frames: Frames) -> None:
        with suppress(OSError), closing(frames):
            await serve(frames)

    def on_connected(frames: Frames) -> None:
        task = asyncio.create_task(answer(frames), name="serve a link")
        serving.add(task)
        task.add_done_callback(serving.discard)
        # This raises the task's error, if any, to the event loop, which logs it.
        task.add_done_callback(lambda _: task.cancelled() or task.result())

    listener = listening_socket(address)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    context = renewing_context(config, lambda tls: tls.link_context)
    return await asyncio.get_running_loop().create_server(
        lambda: _TcpFrames(on_connected), sock=listener, ssl=context
    )
