"""A queue's routes, whose body is a payload: /tasks enqueues it, and /call also awaits it."""

import asyncio
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from shardq.v1.task_pb2 import NewTask, TaskState
from shardq.v1.task_service_pb2 import (
    ENQUEUE_OUTCOME_CREATED,
    AwaitRequest,
    CallRequest,
    EnqueueOutcome,
    EnqueueRequest,
)
from shardq_cluster.errors import ApiError, Invalid, NotFound
from shardq_cluster.security.principal import Principal
from shardq_router.access.enforcement import check_request
from shardq_router.calls.api import Api
from shardq_router.http import call_options as options
from shardq_router.http.bodies import read_body
from shardq_router.http.callers import principal_of, while_connected
from shardq_router.http.results import result_response
from shardq_router.http.statuses import HttpError, error_response
from shardq_router.http.task_options import task_from
from shardq_router.requests import validate


class Gateway:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def enqueue(self, request: Request) -> Response:
        principal = principal_of(self._api, request, self._api.rpcs["TaskService/Enqueue"])
        task = task_from(request.scope["query_string"])
        task.queue = request.path_params["queue"]
        task.key = options.key_of(request, task.key, task.request_id)
        validate.check_ref(task)
        return await _with_key(task.key, self._enqueue(request, principal, task))

    async def _enqueue(self, request: Request, principal: Principal, task: NewTask) -> Response:
        for name, value in options.task_headers_of(request).items():
            # Not setdefault, which in protobuf 5 stores an empty value.
            if name not in task.headers:
                task.headers[name] = value
        task.payload = await self._read_payload(request, principal, task.queue)
        # Checked here too, so that an error does not speak of a batch.
        validate.check_task(task, task.ByteSize())
        asked = EnqueueRequest(tasks=[task])
        answer = await self._api.invoke(principal, "TaskService/Enqueue", asked, via="http")
        [result] = answer.results
        fields = {
            "key": task.key,
            "outcome": EnqueueOutcome.Name(result.outcome),
            "state": TaskState.Name(result.state),
        }
        return JSONResponse(fields, 201 if result.outcome == ENQUEUE_OUTCOME_CREATED else 200)

    async def call(self, request: Request) -> Response:
        first_rpc = "TaskService/Call" if request.method == "POST" else "TaskService/Await"
        principal = principal_of(self._api, request, self._api.rpcs[first_rpc])
        ref = AwaitRequest(queue=request.path_params["queue"])
        if request.method == "POST":
            options.check_parameters(request, "timeout", "max_attempts")
            ref.key = options.key_of(request)
        else:
            options.check_parameters(request, "key", "timeout")
            ref.key = request.query_params.get("key", "")
        validate.check_ref(ref)
        seconds = options.timeout_of(request)
        answer = self._call if request.method == "POST" else self._wait
        return await _with_key(ref.key, answer(request, principal, ref, seconds))

    async def _call(
        self, request: Request, principal: Principal, ref: AwaitRequest, seconds: float
    ) -> Response:
        task = NewTask(
            queue=ref.queue,
            key=ref.key,
            max_attempts=options.max_attempts_of(request),
            headers=options.task_headers_of(request),
            payload=await self._read_payload(request, principal, ref.queue),
        )
        if options.prefers_async(request):
            asked = EnqueueRequest(tasks=[task])
            await self._api.invoke(principal, "TaskService/Enqueue", asked, via="http")
            location = f"/v1/queues/{ref.queue}/call?key={quote(ref.key, safe='')}"
            headers = {"location": location, "preference-applied": "respond-async"}
            return JSONResponse({"key": ref.key}, 202, headers)
        task.expire_time.FromDatetime(datetime.now(UTC) + timedelta(seconds=seconds))
        return await self._wait(request, principal, CallRequest(task=task), seconds)

    async def _read_payload(self, request: Request, principal: Principal, queue: str) -> bytes:
        def check_size(size: int) -> None:
            try:
                self._api.max_payloads.check(size, queue)
            except Invalid as invalid:
                # Only a caller that may use the queue learns its setting.
                rule = self._api.rpcs["TaskService/Enqueue"].rule
                check_request(principal, rule, EnqueueRequest(tasks=[NewTask(queue=queue)]))
                raise HttpError(413, invalid.code, str(invalid), invalid.reason) from None

        return await read_body(request, self._api.load, check_size)

    async def _wait(
        self,
        request: Request,
        principal: Principal,
        asked: AwaitRequest | CallRequest,
        seconds: float,
    ) -> Response:
        rpc = "TaskService/Call" if isinstance(asked, CallRequest) else "TaskService/Await"
        try:
            async with asyncio.timeout(seconds), while_connected(request):
                ended = await self._api.invoke(principal, rpc, asked, via="http")
        except TimeoutError:
            problem = f"no worker answered within {seconds:g} s"
            raise ApiError(StatusCode.DEADLINE_EXCEEDED, problem) from None
        except NotFound as error:
            raise NotFound(f"{error}; a result is kept for the queue's retention") from None
        return result_response(ended.task)


async def _with_key(key: str, answer: Awaitable[Response]) -> Response:
    """Whatever became of the call, its key lets the caller ask again."""
    try:
        response = await answer
    except ApiError as error:
        # The caller sent no batch.
        error.index = None
        response = error_response(error, {"key": key})
    response.headers["shardq-task-key"] = quote(key, safe="")
    return response
