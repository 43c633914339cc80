"""Serves the API over gRPC, with reflection and health."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shardq.limits import LEVEL
from shardq_cluster.errors import ApiError
from shardq_cluster.security.keyring import bearer_token
from shardq_cluster.security.principal import ANYONE, Principal
from shardq_router.calls.api import Api, Rpc
from shardq_router.grpc.decoding import decode
from shardq_router.grpc.listener import new_server


class GrpcServer:
    def __init__(self, api: Api) -> None:
        self.server = new_server()
        handlers: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for rpc in api.rpcs.values():
            service = handlers[rpc.method.containing_service.full_name]
            service.update(dict.fromkeys(_method_names(rpc), _handler(api, rpc)))
        self._names = list(handlers)
        self.server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, each) for name, each in handlers.items()]
        )
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        listed = [*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(listed, self.server)

    async def set_serving(self, serving: bool) -> None:
        states = health_pb2.HealthCheckResponse
        for name in ("", *self._names):
            await self._health.set(name, states.SERVING if serving else states.NOT_SERVING)


class _Stream:
    def __init__(self, rpc: Rpc, context: Any) -> None:
        self._rpc = rpc
        self._context = context

    async def read(self) -> Message | None:
        data = await self._context.read()
        return None if data is grpc.aio.EOF else decode(self._rpc.request_type, data)

    async def write(self, response: Message | bytes) -> None:
        try:
            await self._context.write(_serialized(response))
        except grpc.aio.InternalError:
            # The client left during the write, which is no error to log.
            raise asyncio.CancelledError from None


def _method_names(rpc: Rpc) -> list[str]:
    """A client that needs a level calls that level's name, which an older router does not serve."""
    return [rpc.method.name, *(f"{rpc.method.name}_level{level}" for level in range(2, LEVEL + 1))]


def _handler(api: Api, rpc: Rpc) -> Any:
    if rpc.method.client_streaming:
        return grpc.stream_stream_rpc_method_handler(partial(_serve_stream, api, rpc))
    if rpc.method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(partial(_serve_stream, api, rpc))
    return grpc.unary_unary_rpc_method_handler(partial(_serve_unary, api, rpc))


async def _serve_unary(api: Api, rpc: Rpc, data: bytes, context: Any) -> bytes:
    try:
        principal = _authenticate(api, rpc, context)
        request = decode(rpc.request_type, data)
        return _serialized(await api.call(principal, rpc, request, len(data), "grpc"))
    except ApiError as error:
        await context.abort(error.code, str(error))
        raise


async def _serve_stream(api: Api, rpc: Rpc, data: Any, context: Any) -> None:
    try:
        principal = _authenticate(api, rpc, context)
        request = None if rpc.method.client_streaming else decode(rpc.request_type, data)
        await api.stream(principal, rpc, request, _Stream(rpc, context))
    except ApiError as error:
        await context.abort(error.code, str(error))


def _authenticate(api: Api, rpc: Rpc, context: Any) -> Principal:
    if api.keyring.open:
        return ANYONE
    metadata = dict(context.invocation_metadata())
    return api.authenticate(bearer_token(metadata.get("authorization", "")), rpc)


def _serialized(response: Message | bytes) -> bytes:
    return response if isinstance(response, bytes) else response.SerializeToString()
