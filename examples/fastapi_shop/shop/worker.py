"""The client and the worker, and what they do for every task."""

import logging
from contextvars import ContextVar

import shardq

log = logging.getLogger("shop")
request_id = ContextVar("request_id", default="")
client = shardq.AsyncClient(propagate={"request-id": request_id})
worker = shardq.Worker(client)


@worker.task("alerts")
def alert(queue: str, key: str, error: str, **rest: object) -> None:
    """`on_dead` in shardq.toml sends deaths here, also those that no worker has seen."""
    log.error("%s in %s needs a person: %s", key, queue, error)
