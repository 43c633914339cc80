"""Runs an ASGI application on the process's own loop."""

import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.process.listening import renewing_context


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, listener: socket.socket, cluster_file: ConfigWatcher) -> None:
        super().__init__(
            uvicorn.Config(
                app,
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
