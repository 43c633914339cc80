"""Paces a job's passes."""

import asyncio
import logging
from typing import Protocol

import psycopg

from shardq_broker.store.session import first_line
from shardq_cluster.errors import ApiError

log = logging.getLogger(__name__)
_PAUSE_AFTER_FAILURE = 0.5


class Job(Protocol):
    async def run_once(self) -> float:
        """One pass. Returns the seconds until the next."""


async def keep_running(job: Job, problems: dict[str, str]) -> None:
    """A pass that fails for an outside reason is noted in `problems` and tried again."""
    title = type(job).__name__
    while True:
        try:
            pause = await job.run_once()
            problems.pop(title, None)
        except (ApiError, psycopg.OperationalError) as error:
            problem = f"{title} is held up: {first_line(error)}."
            if problems.get(title) != problem:
                log.warning("%s", problem)
            problems[title], pause = problem, _PAUSE_AFTER_FAILURE
        await asyncio.sleep(pause)
