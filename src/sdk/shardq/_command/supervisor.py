"""Keeps several worker processes running. They stop by themselves if it dies."""

import multiprocessing
import signal
import time
from contextlib import suppress
from multiprocessing.connection import wait

import click

from shardq._command.exits import Exit
from shardq._command.exporting import Address
from shardq._command.process import work_as_child

# gRPC does not survive every fork.
_SPAWN = multiprocessing.get_context("spawn")
_SECONDS_BETWEEN_STARTS = 1


class _Child:
    def __init__(self, app: str, metrics: Address | None) -> None:
        orders, self._orders = _SPAWN.Pipe(duplex=False)
        self.process = _SPAWN.Process(target=work_as_child, args=(app, metrics, orders))
        self.process.start()
        self.started_at = time.monotonic()
        orders.close()

    def stop(self, *, abandon: bool) -> None:
        with suppress(OSError):
            self._orders.send(abandon)


class Supervisor:
    def __init__(self, app: str, processes: int, metrics: Address | None) -> None:
        self._app = app
        self._addresses = [metrics and (metrics[0], metrics[1] + n) for n in range(processes)]
        self._children: dict[int, _Child] = {}
        self._stops_asked = 0
        self._status = 0

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        self._children = {n: _Child(self._app, each) for n, each in enumerate(self._addresses)}
        stops_passed_on = 0
        while self._children:
            if (asked := self._stops_asked) > stops_passed_on:
                stops_passed_on = asked
                for child in self._children.values():
                    child.stop(abandon=asked > 1)
                    if asked > 2:
                        self._status = Exit.FAILED
                        child.process.kill()
            living = [each.process for each in self._children.values() if each.process.is_alive()]
            wait([process.sentinel for process in living], timeout=0.1)
            for index, child in list(self._children.items()):
                if child.process.exitcode is not None:
                    self._bury(index, child, child.process.exitcode)
        return self._status

    def _on_signal(self, *_: object) -> None:
        self._stops_asked += 1

    def _bury(self, index: int, child: _Child, status: int) -> None:
        if status == Exit.USAGE:
            self._status, self._stops_asked = status, self._stops_asked or 1
        elif status > 0 and self._stops_asked:
            self._status = self._status or Exit.FAILED
        if status == 0 or self._stops_asked:
            del self._children[index]
        elif time.monotonic() > child.started_at + _SECONDS_BETWEEN_STARTS:
            click.echo(f"Process {child.process.pid} ended with {status}; replacing it.", err=True)
            self._children[index] = _Child(self._app, self._addresses[index])
