"""Puts Postgres at a distance: a proxy on loopback that adds a fixed time to every round trip."""

import select
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

# Only so much may be on its way in one direction of a connection, as with TCP's window.
_WINDOW_BYTES = 4 << 20


class Distant(NamedTuple):
    url: str
    # The proxy's process, for the CPU account.
    pid: int


@contextmanager
def at_a_distance(url, milliseconds):
    """The database of `url`, which is on loopback, with half of the delay in each direction."""
    parts = urlsplit(url)
    assert parts.hostname == "127.0.0.1", "the proxy stays on loopback"
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        arguments = map(str, [listener.fileno(), parts.port, milliseconds])
        command = [sys.executable, __file__, *arguments]
        # It ends when its input does, and so never outlives this process.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]
        ) as proxy:
            netloc = f"{parts.netloc.rpartition(':')[0]}:{listener.getsockname()[1]}"
            yield Distant(parts._replace(netloc=netloc).geturl(), proxy.pid)


class _Direction:
    def __init__(self, source, sink):
        self.source, self.sink = source, sink
        self.bytes_on_the_way = 0
        # What has arrived, and the sink has not taken yet.
        self.unsent = bytearray()


class _Proxy:
    """One thread and `select`, whose time-outs, unlike an event loop's, are finer than 1 ms."""

    def __init__(self, listener, port, one_way_seconds):
        self._listener, self._port, self._seconds = listener, port, one_way_seconds
        # Each by its source.
        self._directions = {}
        self._readable = {listener, sys.stdin}
        self._clogged = {}
        # The time of arrival, the direction and the data, which is empty for the end.
        self._travelling = deque()

    def run(self):
        travelling = self._travelling
        while True:
            wait = max(travelling[0][0] - time.monotonic(), 0) if travelling else None
            readable, writable, _ = select.select(self._readable, self._clogged, (), wait)
            for source in readable:
                if source is sys.stdin:
                    return
                if source is self._listener:
                    self._accept()
                else:
                    self._read(self._directions[source])
            for sink in writable:
                self._write(self._clogged.pop(sink))
            while travelling and travelling[0][0] <= time.monotonic():
                _, direction, data = travelling.popleft()
                if data:
                    direction.unsent += data
                    self._write(direction)
                else:
                    self._close(direction)

    def _accept(self):
        client, _ = self._listener.accept()
        server = socket.create_connection(("127.0.0.1", self._port))
        for source, sink in (client, server), (server, client):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source.setblocking(False)
            self._directions[source] = _Direction(source, sink)
            self._readable.add(source)

    def _read(self, direction):
        data = b""
        with suppress(ConnectionError):
            data = direction.source.recv(1 << 16)
        direction.bytes_on_the_way += len(data)
        self._travelling.append((time.monotonic() + self._seconds, direction, data))
        if not data or direction.bytes_on_the_way >= _WINDOW_BYTES:
            self._readable.remove(direction.source)

    def _write(self, direction):
        if direction.sink not in self._directions:
            return
        try:
            sent = direction.sink.send(direction.unsent)
        except BlockingIOError:
            sent = 0
        except ConnectionError:
            self._close(direction)
            return
        del direction.unsent[:sent]
        if direction.bytes_on_the_way >= _WINDOW_BYTES > direction.bytes_on_the_way - sent:
            self._readable.add(direction.source)
        direction.bytes_on_the_way -= sent
        if direction.unsent:
            self._clogged[direction.sink] = direction

    def _close(self, direction):
        for end in direction.source, direction.sink:
            self._directions.pop(end, None)
            self._clogged.pop(end, None)
            self._readable.discard(end)
            end.close()


if __name__ == "__main__":
    listener, port, milliseconds = sys.argv[1:]
    _Proxy(socket.socket(fileno=int(listener)), int(port), float(milliseconds) / 2000).run()
