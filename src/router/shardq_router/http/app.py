"""The routes."""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from grpc import StatusCode
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.errors import ApiError, quoted
from shardq_cluster.telemetry.reporter import Reporter
from shardq_router.access.sessions import Sessions
from shardq_router.calls.api import Api
from shardq_router.http.console.routes import console_routes, no_such_page
from shardq_router.http.gateway import Gateway
from shardq_router.http.guard import Guard
from shardq_router.http.openapi import describe
from shardq_router.http.output import serve_output
from shardq_router.http.queue_stats import serve_stats
from shardq_router.http.rpcs import JsonRpcs
from shardq_router.http.statuses import HTTP_STATUS, HttpError, error_response


def build_app(
    api: Api,
    sessions: Sessions,
    config: ConfigWatcher,
    why_unready: Callable[[], str],
    reporter: Reporter,
) -> Starlette:
    async def healthz(request: Request) -> Response:
        why = why_unready()
        return PlainTextResponse(f"{why}\n", 503) if why else PlainTextResponse("ok\n")

    async def metrics(request: Request) -> Response:
        api.keyring.require_metrics_reader(request.headers.get("authorization", ""))
        return await reporter.serve_scrape(request)

    @cache
    def document() -> str:
        return json.dumps(describe(api.rpcs.values()), indent=1)

    async def openapi(request: Request) -> Response:
        return Response(document(), media_type="application/json")

    gateway = Gateway(api)
    routes = [
        Route("/healthz", healthz),
        Route("/metrics", metrics),
        Route("/openapi.json", openapi),
        Route("/v1/queues/{queue}/tasks", gateway.enqueue, methods=["POST"]),
        Route("/v1/queues/{queue}/call", gateway.call, methods=["GET", "POST"]),
        Route("/v1/queues/{queue}/output", partial(serve_output, api, why_unready)),
        Route("/v1/queues/{queue}/stats", partial(serve_stats, api)),
        Route("/v1/{service}/{rpc}", JsonRpcs(api).serve, methods=["POST"]),
        *console_routes(api, sessions),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, hosts=lambda: config.current.router.hosts)],
        exception_handlers={
            ApiError: _on_api_error,
            HTTPException: partial(_on_routing_error, api, sessions),
            ClientDisconnect: _on_disconnect,
        },
    )


async def _on_api_error(request: Request, error: Any) -> Response:
    return error_response(error)


async def _on_routing_error(api: Api, sessions: Sessions, request: Request, error: Any) -> Response:
    is_browser = "text/html" in request.headers.get("accept", "")
    if is_browser and request.method == "GET" and not request.url.path.startswith("/v1/"):
        return await no_such_page(api, sessions, request)
    code = StatusCode.NOT_FOUND if error.status_code == 404 else StatusCode.INVALID_ARGUMENT
    problem = f"{request.method} {quoted(request.scope['path'])}: {error.detail}"
    response = error_response(HttpError(error.status_code, code, problem))
    response.headers.update(error.headers or {})
    return response


async def _on_disconnect(request: Request, error: Any) -> Response:
    return Response(status_code=HTTP_STATUS[StatusCode.CANCELLED])
