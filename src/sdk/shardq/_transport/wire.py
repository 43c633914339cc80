"""One TCP connection to a router, shared by many calls: when to use it and when to give it up."""

import encodings.idna  # noqa: F401  (A child that is forked during its lazy import would hang.)
import random
import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardq._transport.calls import CANCELLED, Call, Code, Status
from shardq._transport.endpoint import Endpoint
from shardq._transport.http2 import Http2, ProtocolError
from shardq._transport.sharing import Trials
from shardq._transport.tls import Tls

# To connect, and to hear whether the router is serving.
OPENING_SECONDS = 5.0
# A ping follows so much silence, and has as long for its answer. It finds a router that froze, or
# a path that drops traffic silently.
PING_SECONDS = 6.0
# An idle wire that has been silent for so long may have been dropped, so it is not used again.
STALE_SECONDS = 15.0
HEALTH_CHECK_SECONDS = 10.0
# New calls then go to a new wire, so that routers added behind one address get their share.
LIFETIME_SECONDS = 300.0
# How often `tick` must run while there are calls.
TICK_SECONDS = 0.5

HEALTH_PATH = "/grpc.health.v1.Health/Check"
# grpc.health.v1's messages, serialized: importing its package would bring grpcio.
_HEALTH_REQUEST = b"\x0a\x15shardq.v1.TaskService"
_NOT_SERVING = b"\x08\x02"


class Terms(NamedTuple):
    """What a new wire is told, from what the earlier ones have met."""

    # Refuse a router that is not serving.
    must_serve: bool
    # A guess at the limit on calls at once.
    room: float
    # The other side takes one call on each connection, so a health check must not be that call.
    one_call: bool


class Wire(ABC):
    """The rules. Subclasses move the bytes, and keep threads from running these at once."""

    def __init__(self, address: str, endpoint: Endpoint, terms: Terms) -> None:
        host, _, port = address.rpartition(":")
        self.host, self.port = host.strip("[]"), int(port)
        self.calls: set[Call] = set()
        self.room = terms.room
        # Calls have begun to flow.
        self.opened = False
        # It takes no more calls, and closes when its last has ended.
        self.retired = False
        self.failure: Status | None = None
        self.not_serving = False
        self.timed_out = False
        self._terms = terms
        self._http = Http2("https" if endpoint.tls else "http", address, endpoint.metadata)
        self._tls = Tls(endpoint.tls, self.host) if endpoint.tls else None
        self._trials = Trials(self._http)
        self._waiting: list[Call] = []
        self._made_at = self._heard_at = self._checked_at = time.monotonic()
        self._retire_at = self._made_at + LIFETIME_SECONDS * random.uniform(0.5, 1)
        self._pinged_at: float | None = None
        self._check: Call | None = None
        self._check_health()

    @property
    def takes_one_call(self) -> bool:
        return self._http.takes_one_call

    @abstractmethod
    def try_start(self, call: Call) -> bool:
        """False if this wire cannot take it. Otherwise `complete` or a stream's cancel follows."""

    @abstractmethod
    async def complete(self, call: Call) -> None:
        """Wait until the call has a status, which its deadline gives it at the latest."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def retire(self) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _admit(self, call: Call) -> bool:
        now = time.monotonic()
        if now > self._retire_at or (not self.calls and now - self._heard_at > STALE_SECONDS):
            self._retire()
        if self.retired or len(self.calls) >= self.room:
            return False
        self.calls.add(call)
        self.retired = self.retired or self._terms.one_call
        if self.opened:
            self._start(call)
        else:
            self._waiting.append(call)
        return True

    def _start(self, call: Call) -> None:
        if call.shares_stream:
            call.shares_stream = self._trials.has_passed(call.path, self.room - len(self.calls))
        self._http.start(call)

    def _release(self, call: Call, status: Status = CANCELLED) -> None:
        """Its caller is done with it. `status` is for a call that has none yet."""
        if call.status is None:
            self._http.cancel(call, status)
        self.calls.discard(call)
        # Nobody would see an opening through, and the next caller should not inherit its delay.
        if self.retired or not (self.opened or self.calls):
            self._retire()

    def _retire(self) -> None:
        self.retired = True
        if not self.calls:
            self._fail("the connection was closed")

    def _fail(self, reason: str, refused: bool = False) -> None:
        if self.failure:
            return
        self.retired = True
        self.failure = Status(Code.UNAVAILABLE, reason, refused)
        for call in list(self.calls):
            call.end(self.failure)
        self._disconnect()

    def _lose(self, error: BaseException | None) -> None:
        """The socket has failed, or with None reached its end."""
        reason = "the connection was closed by the other side"
        if error:
            self.timed_out = isinstance(error, TimeoutError)
            reason = getattr(error, "strerror", None) or str(error) or "connecting timed out"
        if not self._http.greeted and (not error or isinstance(error, ConnectionResetError)):
            reason += " before any answer; do both sides agree about TLS?"
        self._fail(reason)

    def _take_output(self) -> bytearray:
        if self._tls:
            try:
                return bytearray(self._tls.encrypt(self._http.output))
            except ssl.SSLError as error:
                self._fail(f"TLS failed: {error}")
                return bytearray()
        output, self._http.output = self._http.output, bytearray()
        return output

    def _receive(self, data: bytes) -> None:
        self._heard_at, self._pinged_at = time.monotonic(), None
        try:
            self._http.receive(self._tls.decrypt(data) if self._tls else data)
        except ssl.SSLError as error:
            self._fail(f"TLS failed: {error}")
        except ProtocolError as error:
            self._fail(str(error))
        if self.failure:
            return
        if self._http.greeted:
            # One stream is kept for health checks.
            self.room = max(self._http.most_streams - 1 - self._trials.count_unanswered(), 1)
        if self._http.going_away and not self.opened:
            self._fail("the server is going away", refused=True)
        elif self._http.going_away:
            self._retire()
        elif self._terms.one_call and self._http.greeted and not self.opened:
            self._open()
        elif self._check and self._check.status:
            self._http.reuses_streams = self._check.status.offers_reuse
            # Any other answer will do: a proxy may not pass health checks on.
            not_serving, self._check = _NOT_SERVING in self._check.responses, None
            self._on_health(not_serving)

    def _tick(self) -> None:
        """Read first, so that a pause of our own is not taken for the router's silence."""
        now = time.monotonic()
        if self.failure:
            return
        if not self.opened:
            if now - self._made_at < OPENING_SECONDS:
                return
            if self._http.greeted and not self._terms.must_serve:
                self._open()
            else:
                self.timed_out, self.not_serving = True, self._http.greeted
                self._fail(f"no answer within {OPENING_SECONDS:g} s of connecting")
        elif self._pinged_at is not None:
            if now - self._pinged_at > PING_SECONDS:
                self.timed_out = True
                self._fail(f"no answer to a ping within {PING_SECONDS:g} s")
        elif now - self._heard_at > PING_SECONDS:
            self._pinged_at = now
            self._http.ping()
        elif now - self._checked_at > HEALTH_CHECK_SECONDS:
            self._check_health()

    def _check_health(self) -> None:
        if self._check or self._http.going_away or self._terms.one_call:
            return
        self._checked_at = time.monotonic()
        self._check = Call(HEALTH_PATH, _HEALTH_REQUEST)
        self._http.start(self._check)

    def _on_health(self, not_serving: bool) -> None:
        self.not_serving = not_serving
        if not self.opened:
            if not_serving and self._terms.must_serve:
                self._fail("the router is not serving", refused=True)
            else:
                self._open()
        elif not_serving:
            # Other calls end by themselves, but streams would stay for ever.
            for stream in [call for call in self.calls if call.stays_open]:
                self._http.cancel(stream, Status(Code.UNAVAILABLE, "the router is not serving"))
            self._retire()

    def _open(self) -> None:
        self.opened = True
        waiting, self._waiting = [call for call in self._waiting if not call.status], []
        for index, call in enumerate(waiting):
            if index < self.room:
                self._start(call)
            else:
                call.end(Status(Code.UNAVAILABLE, "too many calls at once", refused=True))

    def _connect_plan(self, found: Sequence[Any]) -> list[Any]:
        """The family, address and time limit of each try, from the results of getaddrinfo."""
        # The clock starts after the look-up, which may be slow and still succeed.
        self._made_at = time.monotonic()
        # In random order, which spreads clients over a name's addresses; IPv4 is the surer.
        shuffled = random.sample(found, len(found))
        shuffled.sort(key=lambda each: each[0] != socket.AF_INET)
        limit = OPENING_SECONDS / min(len(found), 3)
        return [(family, address, limit) for family, _, _, _, address in shuffled]
