"""Reports one process's metrics. Exporters are imported on first use, so that a start is quick."""

import asyncio
import logging
import os
import secrets
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.link.topology import Topology
from shardq_cluster.telemetry.instruments import ENABLED, Gauge, Sample

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from starlette.requests import Request
    from starlette.responses import Response

log = logging.getLogger(__name__)

LINK_UP = Gauge("shardq.link.up", "", "1 while the broker at this address answers.", "peer")
CONFIG_REFUSED = Gauge(
    "shardq.config.refused", "", "1 while the file is refused and the last good one is in force."
)

_READ_SECONDS = 10
_LAST_PUSH_MILLISECONDS = 2000


Read = Callable[[], Coroutine[Any, Any, list[Sample]]]


def samples_of_any_node(topology: Topology) -> Iterator[Sample]:
    yield CONFIG_REFUSED.sample(int(bool(topology.config.problem)))
    for address, link in topology.links.items():
        yield LINK_UP.sample(int(link.status is not None and not link.stalled), address)


class Reporter:
    def __init__(self, role: str, config: ConfigWatcher, read: Read, **common_labels: str) -> None:
        self._role = role
        self._config = config
        self._read = read
        self._common_labels = common_labels
        self._scraping = asyncio.Lock()
        # The ids of the processes that count as a part of this one.
        self.children: Callable[[], list[int]] = list

    async def serve_scrape(self, request: "Request") -> "Response":
        """The endpoint for /metrics."""
        from starlette.responses import PlainTextResponse

        if not ENABLED:
            return PlainTextResponse("Metrics are off: OTEL_SDK_DISABLED is true.\n", 404)
        async with self._scraping:
            page = await self.page()
        return PlainTextResponse(page, media_type="text/plain; version=0.0.4")

    async def page(self) -> bytes:
        return await asyncio.to_thread(self._render, await self._read(), self.children())

    async def push(self) -> None:
        """If the variables ask for it, push over OTLP until cancelled, and then once more."""
        if not _asked_to_push():
            return
        try:
            provider = await asyncio.to_thread(self._start_pushing, asyncio.get_running_loop())
        except (ValueError, OSError) as error:
            log.error("Metrics are not pushed: %s", error)
            return
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(provider.shutdown, _LAST_PUSH_MILLISECONDS)

    def _render(self, samples: list[Sample], children: list[int]) -> bytes:
        from shardq_cluster.telemetry.prometheus import render

        return render(samples, self._common_labels, children)

    def _start_pushing(self, loop: asyncio.AbstractEventLoop) -> "MeterProvider":
        from shardq_cluster.telemetry.otlp import start_pushing

        def read() -> list[Sample]:
            return asyncio.run_coroutine_threadsafe(self._read(), loop).result(_READ_SECONDS)

        resource = {
            "service.name": f"shardq-{self._role}",
            "service.namespace": self._config.current.cluster.name,
            "service.instance.id": secrets.token_hex(8),
        }
        return start_pushing(read, resource, self._common_labels)


def _asked_to_push() -> bool:
    """The SDK's default, pushing to localhost unasked, would only fill most users' logs."""
    if exporters := os.environ.get("OTEL_METRICS_EXPORTER"):
        return ENABLED and "otlp" in exporters.lower().replace(",", " ").split()
    endpoints = "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"
    return ENABLED and any(map(os.environ.get, endpoints))
