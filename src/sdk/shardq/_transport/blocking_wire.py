"""A wire for threads and greenlets.

It has no thread of its own unless a stream is open. One of the callers that wait reads the socket
for all, and hands that job on when its own call ends.
"""

import math
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar, TypeVarTuple

from shardq._transport.calls import TOO_LATE, Call, Status
from shardq._transport.endpoint import Endpoint
from shardq._transport.forks import new_socket
from shardq._transport.wire import TICK_SECONDS, Terms, Wire

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_READ_BYTES = 1 << 16
# After so long without a reader, a GOAWAY or the end of the connection may lie unread.
_UNREAD_SECONDS = 0.05
_WRITABLE_SECONDS = 0.05


class BlockingWire(Wire):
    _socket: socket.socket | None = None

    def __init__(self, address: str, endpoint: Endpoint, terms: Terms) -> None:
        super().__init__(address, endpoint, terms)
        # Guards everything, and is never held while waiting.
        self._lock = threading.Lock()
        self._unsent = bytearray()
        self._reader: object = None
        # Those who wait, and could take over the reading.
        self._followers: dict[object, threading.Condition] = {}
        self._callers: set[int] = set()
        self._polling = 0
        self._streams: set[Call] = set()
        self._has_stream_thread = False

    def __del__(self) -> None:
        if self._socket:
            self._socket.close()

    def try_start(self, call: Call) -> bool:
        caller = threading.get_ident()
        # A signal handler has interrupted this thread's own call, which may be the reader.
        if caller in self._callers:
            return False
        if not call.stays_open:
            self._callers.add(caller)
        admitted = False
        try:
            with self._lock:
                if not self._reader and time.monotonic() - self._heard_at > _UNREAD_SECONDS:
                    self._guarded(self._catch_up)
                admitted = self._guarded(self._admit, call)
                if admitted and call.stays_open:
                    self._keep_reading_for(call)
        finally:
            if not admitted:
                self._callers.discard(caller)
        return admitted

    async def complete(self, call: Call) -> None:
        try:
            with self._lock:
                try:
                    self._wait(call, lambda: call.status, call.deadline)
                finally:
                    self._guarded(self._release, call, TOO_LATE)
        finally:
            self._callers.discard(threading.get_ident())

    def send(self, stream: Call, request: bytes) -> None:
        with self._lock:
            if not stream.status:
                stream.add_request(request)
                self._guarded(self._http.send, stream)
                if self._unsent:
                    stream.wake()

    def end_requests(self, stream: Call) -> None:
        with self._lock:
            self._guarded(self._http.end_requests, stream)

    def await_news(self, stream: Call, deadline: float = math.inf) -> bool:
        """Whether a response or the status has come."""
        with self._lock:
            # Not as the reader, whom a cancel could not wake.
            self._wait(stream, lambda: stream.responses or stream.status, deadline, may_read=False)
            return bool(stream.responses or stream.status)

    def receive(self, stream: Call) -> bytes | Status:
        self.await_news(stream)
        with self._lock:
            if stream.responses:
                return self._guarded(self._http.take_response, stream)
        self.cancel(stream)
        assert stream.status
        return stream.status

    def cancel(self, stream: Call) -> None:
        with self._lock:
            self._streams.discard(stream)
            self._guarded(self._release, stream)

    def retire(self) -> None:
        self.retired = True
        if threading.get_ident() not in self._callers:
            with self._lock:
                self._retire()

    def close(self) -> None:
        if threading.get_ident() in self._callers:
            self.retire()
            return
        with self._lock:
            self._fail("the client was closed")

    def _keep_reading_for(self, stream: Call) -> None:
        """The router's pings need answers also while nobody waits for a response."""
        self._streams.add(stream)
        if not self._has_stream_thread:
            threading.Thread(target=self._serve_streams, name="shardq: read", daemon=True).start()
            self._has_stream_thread = True

    def _serve_streams(self) -> None:
        with self._lock:
            try:
                self._wait(Call("", None), lambda: self.failure or not self._streams)
            except BaseException:
                self._fail("the thread that reads the connection has ended")
                raise
            finally:
                self._has_stream_thread = False

    def _wait(
        self,
        call: Call,
        is_over: Callable[[], object],
        deadline: float = math.inf,
        may_read: bool = True,
    ) -> None:
        try:
            while not is_over() and (left := deadline - time.monotonic()) > 0:
                if may_read and not self._reader:
                    self._reader = call
                if self._reader is call:
                    self._read_for_all(left)
                elif self._unsent:
                    self._poll(False, min(left, _WRITABLE_SECONDS))
                    self._guarded(lambda: None)
                else:
                    self._follow(call, left, may_read)
        finally:
            if self._reader is call:
                self._reader = None
            if self._followers and not self._reader:
                next(iter(self._followers.values())).notify()

    def _follow(self, call: Call, seconds: float, may_read: bool) -> None:
        woken, former = threading.Condition(self._lock), call.wake
        call.wake = woken.notify
        if may_read:
            self._followers[call] = woken
        try:
            woken.wait(min(seconds, 3600))
        finally:
            call.wake = former
            self._followers.pop(call, None)

    def _read_for_all(self, seconds: float) -> None:
        if self._socket:
            self._poll(True, min(seconds, TICK_SECONDS))
        else:
            self._connect(seconds)
        self._guarded(self._read_and_tick)

    def _read_and_tick(self) -> None:
        self._read()
        self._tick()

    def _catch_up(self) -> None:
        heard_at = self._heard_at
        while self._read():
            pass
        # What lay unread says nothing about the present.
        self._heard_at = heard_at

    def _read(self) -> bool:
        """False if there was nothing."""
        if not self._socket or self.failure:
            return False
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError as error:
            self._lose_socket(error)
            return False
        if data:
            self._receive(data)
        else:
            self._lose(None)
        return bool(data)

    def _write(self) -> None:
        if not self._socket or self.failure:
            return
        if self._http.output or not self.opened:
            output = self._take_output()
            if self._unsent:
                self._unsent += output
            else:
                self._unsent = output  # A batch is megabytes, so it is not copied.
        try:
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError as error:
            # The peer's last words, such as a status or a TLS alert, say more.
            while self._read():
                pass
            self._lose_socket(error)

    def _lose_socket(self, error: OSError) -> None:
        # Without a number it is not the socket's: a signal handler has raised TimeoutError.
        if error.errno is None:
            raise error
        self._lose(error)

    def _guarded(self, change: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Make the change, and send what it gives rise to."""
        try:
            result = change(*arguments)
            if self._http.output or self._unsent or not self.opened:
                self._write()
        except BaseException:
            # Such as KeyboardInterrupt. Part of a frame may be lost.
            self._fail("a call on the same connection was interrupted")
            raise
        return result

    def _poll(self, reading: bool, seconds: float) -> None:
        assert self._socket
        number, writing = self._socket.fileno(), bool(self._unsent)
        self._polling += 1
        self._lock.release()
        try:
            _await_socket(number, reading, writing, seconds)
        finally:
            self._lock.acquire()
            self._polling -= 1
            if self.failure:
                self._disconnect()

    def _connect(self, seconds: float) -> None:
        connected: socket.socket | OSError
        self._lock.release()
        try:
            connected = self._dial(time.monotonic() + seconds)
        finally:
            self._lock.acquire()
        if isinstance(connected, OSError):
            self._lose(connected)
        elif self.failure:
            connected.close()
        else:
            self._socket = connected

    def _dial(self, deadline: float) -> socket.socket | OSError:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            return error
        failure: OSError = TimeoutError()
        for family, address, seconds in self._connect_plan(found):
            if (seconds := min(seconds, deadline - time.monotonic())) <= 0:
                break
            with ExitStack() as unless_connected:
                try:
                    made = unless_connected.enter_context(new_socket(family))
                    made.settimeout(seconds)
                    made.connect(address)
                except OSError as error:
                    failure = error
                    continue
                made.setblocking(False)
                unless_connected.pop_all()
                return made
        return failure

    def _disconnect(self) -> None:
        self._unsent.clear()
        for follower in self._followers.values():
            follower.notify()
        if self._socket:
            # This wakes those who poll it. The last of them closes it, which frees its number.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            if not self._polling:
                self._socket.close()


def _await_socket(number: int, reading: bool, writing: bool, seconds: float) -> None:
    """`select` is looked into each time, since gevent may have patched it meanwhile."""
    if hasattr(select, "poll"):
        poller = select.poll()
        poller.register(number, select.POLLIN * reading | select.POLLOUT * writing)
        poller.poll(seconds * 1000)
    else:
        select.select([number] * reading, [number] * writing, [], seconds)
