"""Runs an ASGI application on the process's own loop."""

import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.process.listening import renewing_context


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, listener: socket.socket, cluster_file: ConfigWatcher) -> None:
        super().__init__(
            uvicorn.Config(
                _with_liveness(app),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                # Longer than load balancers keep an idle connection, so they close it first.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=5,
            )
        )
        self._listener = listener
        if context := renewing_context(cluster_file, lambda tls: tls.http_context):
            self.config.load()
            self.config.ssl = context

    async def serve_until_stopped(self) -> None:
        await self.serve([self._listener])

    def stop(self) -> None:
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """The process decides the order of shutdown."""
        yield


def _with_liveness(app: ASGIApp) -> ASGIApp:
    """/healthz?live asks only whether the loop runs: a restart mends nothing else."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        asks = scope["query_string"] == b"live" and scope["path"] == "/healthz"
        await (PlainTextResponse("alive\n") if asks else app)(scope, receive, send)

    return serve
