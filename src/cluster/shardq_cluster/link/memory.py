"""A link whose two ends are in one process."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from shardq_cluster.config.tls import Tls
from shardq_cluster.link.frames import Frames, M, dial
from shardq_cluster.process.tasks import BackgroundTasks, Wakeup


class _Pipe:
    """Carries one frame at a time, so a writer waits for a reader that has fallen behind."""

    def __init__(self) -> None:
        self.frame: bytes | None = None
        self.is_closed = False
        self.filled, self.emptied = Wakeup(), Wakeup()


class _MemoryFrames:
    def __init__(self, incoming: _Pipe, outgoing: _Pipe) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    async def read(self, kind: type[M], largest: int = 0) -> M:
        pipe = self._incoming
        while pipe.frame is None:
            if pipe.is_closed:
                raise ConnectionError("the link has ended")
            await pipe.filled.wait()
        frame, pipe.frame = pipe.frame, None
        pipe.emptied.wake()
        return kind.FromString(frame)

    async def write(self, frame: bytes) -> None:
        pipe = self._outgoing
        while pipe.frame is not None and not pipe.is_closed:
            await pipe.emptied.wait()
        if pipe.is_closed:
            raise ConnectionError("the link has ended")
        pipe.frame = frame
        pipe.filled.wake()

    async def wait_for_hang_up(self) -> None:
        """A frame that has been written is read, also after a close."""

    def close(self) -> None:
        for pipe in self._incoming, self._outgoing:
            pipe.is_closed = True
            pipe.filled.wake()
            pipe.emptied.wake()


class Shortcut:
    """Dials this process's own broker in memory, and any other node as usual."""

    def __init__(self, address: str, tasks: BackgroundTasks) -> None:
        # None while the broker takes no links.
        self.serve: Callable[[Frames], Awaitable[None]] | None = None
        self._address = address
        self._tasks = tasks

    async def dial(self, address: str, tls: Tls | None) -> Frames:
        if address != self._address:
            return await dial(address, tls)
        if not (serve := self.serve):
            raise ConnectionRefusedError

        async def answer() -> None:
            with suppress(OSError), closing(_MemoryFrames(there, back)) as frames:
                await serve(frames)

        there, back = _Pipe(), _Pipe()
        self._tasks.start("serve a link in memory", answer())
        return _MemoryFrames(back, there)
