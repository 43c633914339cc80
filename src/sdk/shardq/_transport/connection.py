"""Calls with failover: stay with one router until it fails, then go round the others."""

import math
import random
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from shardq import errors
from shardq._transport.calls import NO_ROUTE, TOO_LARGE_FOR_PROXY, TOO_LATE, Call, Code, Status
from shardq._transport.endpoint import Endpoint
from shardq._transport.methods import Method, error_from, is_repeatable, method_of, too_old
from shardq._transport.runtimes import Runtime
from shardq._transport.size_limit import SizeLimit, too_large
from shardq._transport.wire import HEALTH_PATH, Terms, Wire
from shardq.limits import MAX_PAYLOAD_BYTES, MAX_REQUEST_BYTES, OLDEST_LEVEL
from shardq.protocol.reasons import Reason

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
# After so many routers in a row that are not serving, any will do: its own error says more.
_MOST_REFUSALS = 4
# Long waits keep wires open that have been given up, and those must not pile up.
_MOST_RETIRED_WIRES = 8
# A router that was silent costs seconds to try, so for this long one that answers is preferred.
_SHUNNED_SECONDS = 30
# For so long after a proxy has taken only one call on a connection, each call gets its own.
_ONE_CALL_SECONDS = 60
# For these a time-out is an ordinary answer.
_WAITS = ("Await", "Call")
# These share streams, if they are so small that the stream would be most of their cost.
_FREQUENT = ("Enqueue", "Settle")
_SMALL_BYTES = 16 << 10
_PROBE = Method("Check", HEALTH_PATH, Empty)
_PROXY_LIMIT = (
    "the limit of the proxy at {} (HTTP 413); raise that limit, which in nginx is "
    "client_max_body_size"
)


def pause_after(failures: int) -> float:
    ceiling = min(_FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE_SECONDS)
    return ceiling * random.uniform(0.5, 1)


class Router:
    """An address and its wires: one, unless that is retired or a proxy limits its calls."""

    def __init__(self, address: str, endpoint: Endpoint, runtime: Runtime) -> None:
        self.address = address
        self.shunned_until = 0.0
        self.closed = False
        self._one_call_until = 0.0
        self._new_wire = partial(runtime.wire_type, address, endpoint)
        # Replaced and never changed, so it needs no lock. A race makes one wire too many.
        self._wires: list[Wire] = []

    def start(
        self, method: Method, request: Message | None, deadline: float, must_serve: bool
    ) -> tuple[Wire, Call]:
        """Without a request, the call is a stream that stays open."""
        data = None if request is None else request.SerializeToString()
        if data and len(data) > MAX_REQUEST_BYTES:
            # A router's gRPC library would refuse it, with a status that has no reason.
            raise too_large(len(data), f"the limit of {MAX_REQUEST_BYTES}; send less at once")
        call = Call(method.path, data, deadline)
        call.headers = method.headers
        if method.name in _FREQUENT and len(call.unsent) < _SMALL_BYTES:
            call.shares_stream = is_repeatable(method, request)
        while not self.closed:
            for wire in self._wires:
                if wire.try_start(call):
                    return wire, call
            wire = self._new_wire(self._terms(must_serve))
            self._wires = [*(each for each in self._wires if not each.failure), wire]
        raise errors.Unavailable("the client was closed")

    def _terms(self, must_serve: bool) -> Terms:
        wires, now = self._wires, time.monotonic()
        if any(wire.takes_one_call for wire in wires):
            self._one_call_until = now + _ONE_CALL_SECONDS
        return Terms(must_serve, wires[-1].room if wires else math.inf, now < self._one_call_until)

    def retire(self, wire: Wire) -> None:
        """The address may lead to another router next time."""
        if sum(each.retired and not each.failure for each in self._wires) < _MOST_RETIRED_WIRES:
            wire.retire()

    def close_wires(self) -> None:
        for wire in self._wires:
            wire.close()


class Connection:
    def __init__(self, endpoint: Endpoint, runtime: Runtime) -> None:
        self.runtime = runtime
        self._routers = [Router(each, endpoint, runtime) for each in endpoint.addresses]
        # A random start spreads clients over the routers.
        self.router = random.choice(self._routers)
        self.size_limit = SizeLimit()
        self._refusals = 0
        self._last_refusal: Wire | None = None
        self._closers = [runtime.call_when_dropped(each.close_wires) for each in self._routers]

    @property
    def is_selective(self) -> bool:
        return self._refusals < _MOST_REFUSALS

    def note_health(self, wire: Wire) -> None:
        if not wire.not_serving:
            if wire.opened:
                self._refusals = 0
        elif wire is not self._last_refusal:
            self._last_refusal = wire
            self._refusals += 1

    def pass_over(self, failed: Router, wire: Wire, keep_wire: bool = False) -> None:
        now, answers = time.monotonic(), wire.opened and not wire.failure
        if wire.timed_out:
            failed.shunned_until = now + _SHUNNED_SECONDS
        if not keep_wire:
            failed.retire(wire)
        if self.router is failed:
            at = self._routers.index(failed)
            others = [self._routers[at - step] for step in range(1, len(self._routers))]
            willing = [each for each in others if not answers or each.shunned_until < now]
            self.router = willing[0] if willing else failed

    async def call(self, request: Message, seconds: float) -> Any:
        method, deadline = method_of(request), time.monotonic() + seconds
        if is_repeatable(method, request):
            return await self._persist(method, request, deadline)
        # It may be sent only once, so first find a router that answers.
        await self._persist(_PROBE, Empty(), deadline)
        return await self._attempt(method, request, deadline)

    def attempt(self, request: Message, seconds: float) -> Coroutine[Any, Any, Any]:
        """No router begins it more than once."""
        return self._attempt(method_of(request), request, time.monotonic() + seconds)

    async def _attempt(self, method: Method, request: Message, deadline: float) -> Any:
        for _ in range(_MOST_REFUSALS + 1):
            router = self.router
            if time.monotonic() >= deadline:
                raise error_from(TOO_LATE, router.address)
            wire, call = router.start(method, request, deadline, self.is_selective)
            await wire.complete(call)
            self.note_health(wire)
            assert call.status
            if call.status.code is Code.OK and len(call.responses) == 1:
                return method.parse(call.responses[0])
            status = _failure_of(call, call.status)
            if method is _PROBE and (status is NO_ROUTE or status.code == Code.UNIMPLEMENTED):
                return None  # A proxy may not pass health checks on.
            if status is TOO_LARGE_FOR_PROXY:
                self.size_limit.note_refusal(size := request.ByteSize())
                raise too_large(size, _PROXY_LIMIT.format(router.address))
            if status.code == Code.UNIMPLEMENTED and method.level > OLDEST_LEVEL:
                # During an upgrade, another router may be newer.
                error = too_old(method, router.address)
                self.pass_over(router, wire, keep_wire=True)
                continue
            error = error_from(status, router.address)
            if status.refused and not wire.failure:
                continue  # This wire is full or going away, which is no fault of the router.
            if isinstance(error, errors.Unavailable):
                self.pass_over(router, wire)
            elif isinstance(error, errors.DeadlineExceeded):
                self.pass_over(router, wire, keep_wire=method.name.startswith(_WAITS))
            if not status.refused:
                break
        raise error

    async def _persist(self, method: Method, request: Message, deadline: float) -> Any:
        failures, obstacle = 0, ""
        while True:
            try:
                return await self._attempt(method, request, deadline)
            except errors.DeadlineExceeded as error:
                # A router waits a while for a shard that is down, so the last try is cut short.
                if obstacle:
                    error.args = (f"{error}; the try before had failed with {obstacle}",)
                raise
            except (errors.Unavailable, errors.ResourceExhausted) as error:
                if isinstance(error, errors.ResourceExhausted) and not _lacks_room(request, error):
                    raise
                failures, obstacle = failures + 1, str(error)
                rounds, within_round = divmod(failures, len(self._routers))
                pause = 0 if within_round else pause_after(rounds)
                # A last try with no time to run would hide the cause behind a time-out.
                if self.router.closed or time.monotonic() + pause + _FIRST_PAUSE_SECONDS > deadline:
                    raise
            await self.runtime.sleep(pause)

    async def close(self) -> None:
        for router in self._routers:
            router.closed = True
        for router in self._routers:
            router.close_wires()


def _lacks_room(request: Message, error: errors.Error) -> bool:
    """A few large requests fill a router, and soon leave it. If it refuses a small one, that is an
    overload which the caller should hear of."""
    return error.reason == Reason.OVERLOADED and request.ByteSize() > MAX_PAYLOAD_BYTES


def _failure_of(call: Call, status: Status) -> Status:
    if status.code == Code.OK:
        return Status(Code.INTERNAL, f"there were {len(call.responses)} responses, not one")
    # At the deadline a server may reset the call before our own clock has ended it.
    if status.code in (Code.UNAVAILABLE, Code.CANCELLED) and time.monotonic() >= call.deadline:
        return TOO_LATE
    return status
