"""Serves the API over gRPC."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from shardq.limits import LEVEL
from shardq.protocol.grpc_calls import REUSE_HEADER
from shardq.protocol.levels import path_at, plain_path
from shardq_cluster.errors import ApiError, Invalid
from shardq_cluster.security.keyring import bearer_token
from shardq_cluster.security.principal import ANYONE, Principal
from shardq_router.calls.api import Api, Rpc
from shardq_router.calls.failures import internal_error
from shardq_router.grpc.decoding import decode
from shardq_router.grpc.listener import new_server
from shardq_router.grpc.refusing import refuse
from shardq_router.grpc.reuse import SharedStreams
from shardq_router.grpc.silence import Silence
from shardq_router.grpc.standard_services import StandardServices
from shardq_router.grpc.uploads import Uploads
from shardq_router.intake.load import Overloaded


class GrpcServer:
    def __init__(self, api: Api, shared: bool) -> None:
        self.server = new_server(shared)
        self._api = api
        self._uploads = Uploads(api.load)
        self.shared_streams = SharedStreams()
        handlers = {path: self._handlers(rpc) for rpc in api.rpcs.values() for path in _paths(rpc)}
        self.server.add_generic_rpc_handlers([_Methods(handlers)])
        services = {rpc.method.containing_service.full_name: None for rpc in api.rpcs.values()}
        self.standard_services = StandardServices(self.server, list(services))

    def _handlers(self, rpc: Rpc) -> tuple[Any, Any]:
        """For a call alone, and for calls that share a stream.

        Each is declared to stream its requests, so that gRPC reads none before we ask.
        """
        if not rpc.unary:
            handler: Any = grpc.stream_stream_rpc_method_handler(
                partial(_answer, self._serve_stream, rpc)
            )
            return handler, handler
        return (
            grpc.stream_unary_rpc_method_handler(partial(_answer, self._serve_unary, rpc)),
            grpc.stream_stream_rpc_method_handler(partial(_answer, self._serve_in_turn, rpc)),
        )

    async def _serve_unary(self, rpc: Rpc, context: Any) -> bytes:
        principal = self._authenticate(rpc, context)
        request, size = await self._only_request(rpc, context)
        return _serialized(await self._api.call(principal, rpc, request, size, "grpc"))

    async def _serve_in_turn(self, rpc: Rpc, context: Any) -> None:
        """Each request is a call of its own, and is authenticated and counted as one."""
        with self.shared_streams.serving(context) as stream:
            await _write(context, await self._serve_unary(rpc, context))
            while (data := await stream.next_request()) is not None:
                principal = self._authenticate(rpc, context)
                request = decode(rpc.request_type, data)
                response = await self._api.call(principal, rpc, request, len(data), "grpc")
                await _write(context, response)

    async def _serve_stream(self, rpc: Rpc, context: Any) -> None:
        principal, request = self._authenticate(rpc, context), None
        if not rpc.method.client_streaming:
            request, _ = await self._only_request(rpc, context)
        silence = Silence(context)
        stream = _Stream(rpc, context, self._uploads, silence)
        await silence.serve(self._api.stream(principal, rpc, request, stream))

    async def _only_request(self, rpc: Rpc, context: Any) -> tuple[Message, int]:
        """And its size. One that there is no room for is refused before decoding copies it."""
        began, load = time.monotonic(), self._api.load
        try:
            data = await self._uploads.read(context)
            if data is grpc.aio.EOF:
                raise Invalid("the call ended without a request")
            load.release(load.admit(len(data), draining=rpc.drains))
        except (Overloaded, grpc.aio.AbortError):
            self._api.observe(rpc, grpc.StatusCode.RESOURCE_EXHAUSTED, began)
            raise
        return decode(rpc.request_type, data), len(data)

    def _authenticate(self, rpc: Rpc, context: Any) -> Principal:
        if self._api.keyring.open:
            return ANYONE
        metadata = dict(context.invocation_metadata())
        return self._api.authenticate(bearer_token(metadata.get("authorization", "")), rpc)


class _Methods(grpc.GenericRpcHandler):
    def __init__(self, handlers: dict[str, tuple[Any, Any]]) -> None:
        self._handlers = handlers

    def service(self, details: Any) -> Any:
        alone, sharing = self._handlers.get(details.method, (None, None))
        return sharing if REUSE_HEADER in dict(details.invocation_metadata) else alone


class _Stream:
    def __init__(self, rpc: Rpc, context: Any, uploads: Uploads, silence: Silence) -> None:
        self._silence = silence
        self._rpc = rpc
        self._context = context
        self._uploads = uploads
        self._first = True

    async def read(self) -> Message | None:
        # A later read is slow whenever the client has nothing to say.
        data = await (self._uploads.read(self._context) if self._first else self._context.read())
        self._first = False
        if data is grpc.aio.EOF:
            return None
        self._silence.end()
        return decode(self._rpc.request_type, data)

    async def write(self, response: Message | bytes) -> None:
        await _write(self._context, response)


async def _write(context: Any, response: Message | bytes) -> None:
    try:
        await context.write(_serialized(response))
    except grpc.aio.InternalError:
        # The client left during the write, which is no error to log.
        raise asyncio.CancelledError from None


async def _answer(
    serve: Callable[[Rpc, Any], Awaitable[bytes | None]], rpc: Rpc, _requests: Any, context: Any
) -> bytes | None:
    try:
        return await serve(rpc, context)
    except grpc.aio.BaseError:
        # The call has ended already.
        raise
    except Exception as error:
        failure = error if isinstance(error, ApiError) else internal_error(rpc.name, error)
        refusal = refuse(context, failure)
        del failure
    # Outside the `except`, or gRPC would keep the traceback, and with it the request.
    await refusal
    return None


def _paths(rpc: Rpc) -> list[str]:
    """A client that needs a level calls that level's name, which an older router does not serve."""
    return [plain_path(rpc.method), *(path_at(level, rpc.method) for level in range(2, LEVEL + 1))]


def _serialized(response: Message | bytes) -> bytes:
    return response if isinstance(response, bytes) else response.SerializeToString()
