"""What a worker process and its supervisor tell each other."""

import enum
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NamedTuple

from shardq._command.exporting import Address


@dataclass(frozen=True)
class Settings:
    app: str
    queues: tuple[str, ...] | None = None
    metrics: Address | None = None
    max_tasks: int | None = None
    max_memory: int | None = None
    reload: bool = False


class Link(NamedTuple):
    """A worker process's ends of its pipes."""

    # Each item asks for a stop, and says whether to abandon running tasks.
    orders: Connection
    # Heartbeats, and at last an Ending.
    reports: Connection


class Ending(enum.Enum):
    """Why a process ends. An exit code cannot say so, since a handler can exit with any."""

    MISCONFIGURED = enum.auto()
    STOPPED_BY_PROGRAM = enum.auto()
    REACHED_LIMIT = enum.auto()
