"""What every server process does: its loop and its signals."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable, Callable

import uvloop

from shardq_cluster.errors import Refused
from shardq_cluster.process.logs import configure_logging
from shardq_cluster.process.memory import reuse_free_memory

log = logging.getLogger(__name__)


def run_server(name: str, serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `serve` until it returns. SIGTERM and SIGINT set the event that it is given."""
    configure_logging(name)
    # Batches make many short-lived objects and no cycles, so frequent collections only cost.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)

    async def main() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: None)
        reuse_free_memory()
        await serve(stop)

    try:
        uvloop.run(main())
    except Refused:
        raise
    except Exception:
        log.critical("Stopping after an unexpected error", exc_info=True)
        raise SystemExit(1) from None
