"""POST /v1/<Service>/<Rpc>: every unary RPC and one round of Pull, as proto JSON."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import Response

from shardq_cluster.errors import ApiError, NotFound, quoted
from shardq_cluster.security.principal import Principal
from shardq_router.calls.api import Api, Rpc
from shardq_router.http.bodies import read_body
from shardq_router.http.callers import principal_of, while_connected
from shardq_router.http.proto_json import parse_request

T = TypeVar("T")

_INLINE_BYTES = 8 << 10


def is_served(rpc: Rpc) -> bool:
    return rpc.unary or rpc.name == "TaskService/Pull"


class _OneRound:
    """A stream whose client sends one request, and closes its side."""

    def __init__(self, request: Message) -> None:
        self._requests = [request]
        self.response: Message | bytes | None = None

    async def read(self) -> Message | None:
        return self._requests.pop() if self._requests else None

    async def write(self, response: Message | bytes) -> None:
        self.response = response


class JsonRpcs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._converting = asyncio.Lock()

    async def serve(self, request: Request) -> Response:
        rpc = self._find("{service}/{rpc}".format_map(request.path_params))
        principal = principal_of(self._api, request, rpc)
        body = await read_body(request, self._api.load)
        message = await self._convert(partial(parse_request, rpc.request_type, body), len(body))
        async with while_connected(request) if rpc.waits or not rpc.unary else nullcontext():
            answer = rpc.as_message(await self._call(principal, rpc, message, len(body)))
        text = await self._convert(partial(MessageToJson, answer, indent=None), answer.ByteSize())
        return Response(text + "\n", media_type="application/json")

    async def _call(
        self, principal: Principal, rpc: Rpc, message: Message, size: int
    ) -> Message | bytes:
        if rpc.unary:
            return await self._api.call(principal, rpc, message, size, "http")
        stream = _OneRound(message)
        weight = self._api.load.admit(size, draining=True)
        try:
            await self._api.stream(principal, rpc, None, stream)
        except ApiError:
            # If the router began to stop just after it leased tasks, the caller still gets them.
            if stream.response is None:
                raise
        finally:
            self._api.load.release(weight)
        assert stream.response is not None
        return stream.response

    def _find(self, name: str) -> Rpc:
        if not (rpc := self._api.rpcs.get(name.removeprefix("shardq.v1."))):
            raise NotFound(f"there is no RPC {quoted(name)}; an example is TaskService/Enqueue")
        if not is_served(rpc):
            raise ApiError(StatusCode.UNIMPLEMENTED, f"{rpc.name} streams, so it needs gRPC")
        return rpc

    async def _convert(self, convert: Callable[[], T], size: int) -> T:
        """Proto JSON is slow, so large messages take turns on a thread and deliveries go on."""
        if size <= _INLINE_BYTES:
            return convert()
        weight = self._api.load.admit(size, draining=True)
        try:
            async with self._converting:
                return await asyncio.to_thread(convert)
        finally:
            self._api.load.release(weight)
