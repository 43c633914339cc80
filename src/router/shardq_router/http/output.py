"""A task's output as server-sent events. The next page is read only once the last is written."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress

from grpc import StatusCode
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shardq.v1.task_pb2 import TaskState
from shardq.v1.task_service_pb2 import ReadOutputRequest, ReadOutputResponse
from shardq_cluster.errors import ApiError, Invalid, quoted
from shardq_cluster.security.principal import Principal
from shardq_router.calls.api import Api
from shardq_router.http.call_options import check_parameters
from shardq_router.http.callers import principal_of, while_connected
from shardq_router.http.statuses import error_response

MEDIA_TYPE = "text/event-stream"
_RPC = "TaskService/ReadOutput"
# The id of the last event. A browser reconnects after every stream, unless it gets 204.
_END = "end"
# Proxies cut a response that is silent for long.
_HEARTBEAT_SECONDS = 15
_PASSING = (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED)
_PAUSE_SECONDS = 0.5
# JSON has line breaks only between its tokens, and an event's data must have none.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


async def serve_output(api: Api, why_unready: Callable[[], str], request: Request) -> Response:
    principal = principal_of(api, request, api.rpcs[_RPC])
    check_parameters(request, "key", "group", "after")
    query = request.query_params
    place = request.headers.get("last-event-id") or query.get("after", "0")
    if place == _END:
        return Response(status_code=204)
    if not re.fullmatch("[0-9]{1,18}", place):
        raise Invalid(f"Last-Event-ID or after is {quoted(place)}; must be an item's number")
    asked = ReadOutputRequest(
        queue=request.path_params["queue"],
        key=query.get("key", ""),
        group=query.get("group", ""),
        after=int(place),
    )
    # Any wait makes it a follower, and this one does not keep the headers back.
    asked.wait.FromMicroseconds(1)
    try:
        first = await api.invoke(principal, _RPC, asked, via="http")
    except ApiError as error:
        # After any status but 200, a browser gives up for good.
        if error.code not in _PASSING or MEDIA_TYPE not in request.headers.get("accept", ""):
            raise
        first = None
    asked.wait.FromSeconds(_HEARTBEAT_SECONDS)
    return _EventStream(api, principal, asked, first, why_unready)


class _EventStream(Response):
    def __init__(
        self,
        api: Api,
        principal: Principal,
        asked: ReadOutputRequest,
        first: ReadOutputResponse | None,
        why_unready: Callable[[], str],
    ) -> None:
        self._api = api
        self._principal = principal
        self._asked = asked
        self._why_unready = why_unready
        self._is_over = False
        self._opening = [b"retry: 1000\n\n" + (self._events_of(first) if first else b"")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The second header keeps nginx from buffering.
        headers = [(b"content-type", MEDIA_TYPE.encode()), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})

        async def write(events: bytes) -> None:
            await send({"type": "http.response.body", "body": events, "more_body": True})

        # A server that is stopping cancels the response to a reader that has stalled.
        with suppress(ClientDisconnect, asyncio.CancelledError):
            async with while_connected(Request(scope, receive)):
                await write(self._opening.pop())
                while not self._is_over and scope["method"] == "GET":
                    # This waits until the socket has taken the last page, and holds no other.
                    await write(b"")
                    await write(await self._next_events())
            await send({"type": "http.response.body"})

    async def _next_events(self) -> bytes:
        try:
            page = await self._api.invoke(self._principal, _RPC, self._asked, via="http")
        except ApiError as error:
            if error.code not in _PASSING:
                self._is_over = True
                return b"event: error\ndata: %s\n\n" % error_response(error).body
            # A router that is stopping or cut off leaves its readers to the others.
            self._is_over = bool(self._why_unready())
            await asyncio.sleep(0 if self._is_over else _PAUSE_SECONDS)
            return b": %s\n\n" % error.reason.encode()
        return self._events_of(page) or b":\n\n"

    def _events_of(self, page: ReadOutputResponse) -> bytes:
        self._asked.after, self._asked.output_id = page.next_after, page.output_id
        self._is_over = page.ended
        events = [
            b'id: %d\ndata: {"number":%d,"attempt":%d,"delivery":%d,"value":%s}\n\n'
            % (it.number, it.number, it.attempt, it.delivery, it.value.translate(_ONE_LINE))
            for it in page.items
        ]
        if page.ended:
            state = json.dumps({"state": TaskState.Name(page.state)}, separators=(",", ":"))
            events.append(f"id: {_END}\nevent: end\ndata: {state}\n\n".encode())
        return b"".join(events)
