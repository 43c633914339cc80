"""Every RPC, found from the proto descriptors, and what each call passes through.

gRPC, HTTP and the console all come this way, so the same rules hold for each.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from shardq.limits import LEVEL
from shardq.protocol.levels import level_of
from shardq_cluster.errors import ApiError
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.security.keyring import Keyring
from shardq_cluster.security.principal import ANYONE, EVERY_QUEUE, Need, Principal, caller
from shardq_cluster.values.time_fields import check_times
from shardq_router.access.audit import audit, is_admin_action
from shardq_router.access.enforcement import (
    check_confirmed,
    check_entity,
    check_request,
    check_set_up,
    check_stored,
    visible_page,
)
from shardq_router.access.rules import RULES, WHOLE_CLUSTER, Rule
from shardq_router.calls.open_calls import OpenCalls
from shardq_router.intake.load import Load
from shardq_router.intake.stream import CallStream

# Hears of each call that has ended: "Service/Rpc", its status and its seconds.
Observer = Callable[[str, StatusCode, float], None]
# Leases cannot end without these.
_DRAINING = ("Settle", "AppendOutput")


class Service(Protocol):
    descriptor: ServiceDescriptor


@dataclass(frozen=True)
class Rpc:
    # "Service/Rpc".
    name: str
    method: MethodDescriptor
    request_type: type[Message]
    response_type: type[Message]
    handler: Callable[..., Awaitable[Message | bytes]]
    rule: Rule

    @staticmethod
    def of(service: Service, method: MethodDescriptor) -> "Rpc":
        name = f"{service.descriptor.name}/{method.name}"
        return Rpc(
            name,
            method,
            GetMessageClass(method.input_type),
            GetMessageClass(method.output_type),
            getattr(service, method.name),
            RULES.get(name, WHOLE_CLUSTER),
        )

    @cached_property
    def unary(self) -> bool:
        return not (self.method.client_streaming or self.method.server_streaming)

    @cached_property
    def drains(self) -> bool:
        return self.method.name in _DRAINING

    @cached_property
    def waits(self) -> bool:
        return self.method.name.startswith(("Await", "Call", "ReadOutput"))

    async def fetch(self, request: Message) -> Message:
        return self.as_message(await self.handler(request))

    def as_message(self, response: Message | bytes) -> Message:
        return self.response_type.FromString(response) if isinstance(response, bytes) else response


class Api:
    def __init__(
        self, services: Iterable[Service], load: Load, keyring: Keyring, shards: ShardClient
    ) -> None:
        found = [
            Rpc.of(service, method) for service in services for method in service.descriptor.methods
        ]
        self.rpcs = {rpc.name: rpc for rpc in found}
        self._shards = shards
        self.keyring = keyring
        self.load = load
        self.observers: list[Observer] = []
        self._open_calls = OpenCalls(keyring)

    def authenticate(self, token: str, rpc: Rpc | None = None) -> Principal:
        """Raises UNAUTHENTICATED, which counts as a call of `rpc`.

        Where no token is needed any will do, even an empty one.
        """
        try:
            return self.keyring.authenticate(token)
        except ApiError as error:
            if rpc:
                self.observe(rpc, error.code, time.monotonic())
            raise

    async def invoke(
        self, principal: Principal, name: str, request: Message, *, via: str = "console"
    ) -> Any:
        """Run the unary RPC "Service/Rpc". Returns its response message, or raises ApiError."""
        rpc = self.rpcs[name]
        return rpc.as_message(await self.call(principal, rpc, request, request.ByteSize(), via))

    async def call(
        self, principal: Principal, rpc: Rpc, request: Message, size: int, via: str
    ) -> Message | bytes:
        """Run a unary RPC. Bytes are the response, serialized."""
        began, code, weight = time.monotonic(), StatusCode.OK, 0
        response: Message | bytes = b""
        try:
            weight = self.load.admit(size, draining=rpc.drains)
            self._check_fields(request)
            if principal is ANYONE:
                response = await self._run(principal, rpc, request, [])
            else:
                response = await self._run_checked(principal, rpc, request)
            return response
        except BaseException as error:
            code = _code_of(error)
            raise
        finally:
            self.load.release(weight)
            if is_admin_action(rpc.name, principal, via):
                audit(rpc.name, principal, via, request, rpc.as_message(response), code)
            self.observe(rpc, code, began)

    async def stream(
        self, principal: Principal, rpc: Rpc, request: Message | None, stream: CallStream[Any]
    ) -> None:
        """Run a streaming RPC. `request` is its only one, unless the client streams them."""
        began, code = time.monotonic(), StatusCode.OK
        requests, needs = [], []

        def check_next(streamed: Message) -> None:
            if call.principal is not ANYONE:
                call.needs = check_request(call.principal, rpc.rule, streamed)
            self._check_fields(streamed)

        try:
            if request is not None:
                self._check_fields(request)
                requests, needs = [request], check_request(principal, rpc.rule, request)
            async with self._open_calls.hold(principal, needs) as call:
                await rpc.handler(*requests, _CheckedStream(stream, check_next))
        except BaseException as error:
            code = _code_of(error)
            raise
        finally:
            self.observe(rpc, code, began)

    @property
    def max_payloads(self) -> MaxPayloads:
        return self._shards.topology.max_payloads

    def unreachable_shards(self) -> list[str]:
        """Those that own slots and have no node serving now. Asks no shard."""
        topology = self._shards.topology
        return [name for name in topology.shards_with_slots() if name not in topology.leaders]

    def outages(self) -> list[str]:
        """A sentence for each shard that should serve and does not. Asks no shard."""
        topology = self._shards.topology
        weights = topology.config.current.weights
        away = {*topology.shards_with_slots(), *filter(weights.get, weights)} - {*topology.leaders}
        return [str(self._shards.out_of_reach(name)) for name in sorted(away)]

    def close(self) -> None:
        self._open_calls.close()

    def _check_fields(self, request: Message) -> None:
        check_times(request)
        if self._shards.topology.level < LEVEL:
            self._shards.require_level(level_of(request), "this request")

    async def _run(
        self, principal: Principal, rpc: Rpc, request: Message, needs: list[Need]
    ) -> Message | bytes:
        outer = caller.set(principal)
        try:
            if not rpc.waits:
                return await rpc.handler(request)
            async with self._open_calls.hold(principal, needs):
                return await rpc.handler(request)
        finally:
            caller.reset(outer)

    async def _run_checked(
        self, principal: Principal, rpc: Rpc, request: Message
    ) -> Message | bytes:
        # The token may have expired or been revoked while a slow request arrived.
        principal, rule = self.keyring.refreshed(principal), rpc.rule
        needs = check_request(principal, rule, request)
        await check_set_up(principal, rule, request, self._read)
        needs += await check_confirmed(principal, rule, request, self._read)
        if principal.may(rule.scope, EVERY_QUEUE):
            # No entity is looked up, so the call needs the right on every queue.
            needs += [(rule.scope, EVERY_QUEUE)] if rule.entity else []
            return await self._run(principal, rpc, request, needs)
        if rule.lists:
            seals = self.keyring.seals
            return await visible_page(principal, rule.scope, rule.lists, request, rpc.fetch, seals)
        needs += await check_stored(principal, rule, request, self._read)
        response = await self._run(principal, rpc, request, needs)
        if rule.entity:
            check_entity(principal, rule.scope, rule.entity, rpc.as_message(response))
        return response

    async def _read(self, name: str, fields: dict[str, str]) -> Message:
        rpc = self.rpcs[name]
        return await rpc.fetch(rpc.request_type(**fields))

    def observe(self, rpc: Rpc, code: StatusCode, began: float) -> None:
        for observer in self.observers:
            observer(rpc.name, code, time.monotonic() - began)


class _CheckedStream:
    def __init__(self, stream: CallStream[Any], check: Callable[[Message], None]) -> None:
        self.write = stream.write
        self._stream = stream
        self._check = check

    async def read(self) -> Any:
        if (request := await self._stream.read()) is not None:
            self._check(request)
        return request


def _code_of(error: BaseException) -> StatusCode:
    if isinstance(error, ApiError):
        return error.code
    cancelled = isinstance(error, asyncio.CancelledError)
    return StatusCode.CANCELLED if cancelled else StatusCode.INTERNAL
