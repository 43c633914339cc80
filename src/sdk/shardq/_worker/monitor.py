"""How the program that runs a worker watches it. `shardq worker` has the real monitors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Heartbeat:
    # The process is frozen if no other heartbeat follows within this many seconds.
    max_silence: float
    # The handlers that hold tasks.
    busy: tuple[str, ...]
    # Whether all of them have a `timeout`, which the silence would then have passed.
    timed: bool


class Monitor:
    """Does nothing, for a worker that runs inside an application."""

    # The bytes of memory at which a child of the process executor is replaced.
    max_memory: int | None = None

    def on_start(self) -> None:
        """The start hooks have run."""

    def on_heartbeat(self, beat: Heartbeat) -> None:
        """Called many times a second, by one thread at a time."""

    def may_begin(self, tasks: int) -> bool:
        """Asked before each call, on any thread. A monitor that says no must stop the worker."""
        return True

    def on_end(self, *, stuck: bool) -> None:
        """No more heartbeats follow. A stuck worker may never get as far as returning."""
