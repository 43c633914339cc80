"""How the program that runs a worker, such as `shardq worker`, steers it."""

from collections.abc import Callable, Collection
from queue import SimpleQueue
from typing import TYPE_CHECKING

from shardq._worker.monitor import Monitor

if TYPE_CHECKING:
    from shardq._worker.processes.channel import ChildChannel


class Controls:
    def __init__(self) -> None:
        self.only_queues: Collection[str] | None = None
        self.monitor = Monitor()
        # By `Worker.stop`, and not by a signal or a supervisor.
        self.stopped_by_program = False
        # Called on the event loop, once nothing in the set-up can fail any more.
        self.on_started: Callable[[], None] | None = None
        # Each item asks for a stop, and says whether to abandon running tasks.
        self.stops: SimpleQueue[bool] = SimpleQueue()
        # In a child of the process executor: the way to the worker itself.
        self.parent: ChildChannel | None = None

    def request_stop(self, abandon: bool) -> None:
        if self.parent:
            self.parent.send("stop worker", abandon)
        else:
            self.stops.put(abandon)
