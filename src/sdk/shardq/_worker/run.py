"""One run of a worker. Its main loop has a thread, so a handler that blocks cannot stall it."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty, SimpleQueue

from shardq._client import Client
from shardq._worker.handler import Handler, log
from shardq._worker.leases import LeaseKeeper
from shardq._worker.puller import Puller
from shardq._worker.quarantine import Quarantine
from shardq._worker.rpc_pool import RpcPool
from shardq._worker.runners import LoopRunner, ThreadRunner
from shardq._worker.settler import Settler
from shardq._worker.slots import HandlerSlots

_TICK_SECONDS = 0.1
_QUICK_TICK_SECONDS = 0.005
# How long a stopping worker keeps trying to report finished work to a cluster that is away.
_FINAL_SETTLE_SECONDS = 15


def _reporting_metrics(all_slots: Sequence[HandlerSlots]) -> AbstractContextManager[None]:
    """OpenTelemetry is optional."""
    try:
        from shardq._worker.metrics import watching
    except ModuleNotFoundError:
        return nullcontext()
    return watching(all_slots)


class WorkerRun:
    def __init__(
        self,
        handlers: Sequence[Handler],
        client: Client,
        grace: float,
        loop: asyncio.AbstractEventLoop,
        # Each item asks for a stop, and says whether to abandon running tasks.
        stops: SimpleQueue[bool],
    ) -> None:
        self._grace = grace
        self._stops = stops
        self._crash: BaseException | None = None
        self._rpcs = RpcPool(self._spawn)
        self._settler = Settler(client, self._rpcs.submit)
        self._quarantine = Quarantine()
        self._pullers = []
        for handler in handlers:
            slots = HandlerSlots(handler, self._settler)
            runner = LoopRunner(slots, loop) if handler.is_async else ThreadRunner(slots)
            leases = LeaseKeeper(slots, client, self._rpcs.submit)
            self._pullers.append(Puller(slots, runner, leases, client, self._quarantine.admit))

    def run(self) -> None:
        """Blocks until the worker has stopped."""
        try:
            with _reporting_metrics([puller.slots for puller in self._pullers]):
                for puller in self._pullers:
                    self._spawn(f"pull for {puller.slots.handler.name}", puller.run)
                while (abandon := self._tick(stopping=False)) is None:
                    pass
                self._drain(abandon)
        finally:
            for puller in self._pullers:
                puller.close()
                puller.runner.close()
            self._rpcs.close()
        if self._crash:
            raise self._crash

    def _drain(self, abandon: bool) -> None:
        """Stop taking, hand back what has not begun, finish the rest under lease, and report it."""
        all_slots = [puller.slots for puller in self._pullers]
        for puller in self._pullers:
            puller.pause()
        log.info(
            "stopping; %d handler calls are running", sum(slots.running for slots in all_slots)
        )
        grace_ends, give_up = time.monotonic() + self._grace, math.inf
        while not all(puller.is_idle() for puller in self._pullers):
            now = time.monotonic()
            if abandon or now > grace_ends:
                for slots in all_slots:
                    slots.release_running()
            if not any(slots.running for slots in all_slots):
                give_up = min(give_up, now + (2 if abandon else _FINAL_SETTLE_SECONDS))
            if now > give_up:
                log.warning("the cluster is out of reach; unsettled tasks will be delivered again")
                return
            abandon = self._tick(stopping=True) or abandon

    def _tick(self, *, stopping: bool) -> bool | None:
        """Returns a request to stop, if one came."""
        self._quarantine.run_once(self._pullers, stopping=stopping)
        self._settler.repeat_unanswered()
        for puller in self._pullers:
            puller.reconnect_if_silent()
            puller.leases.run_once()
            if puller.slots.fail_overdue():
                puller.runner.wake()
        quick = stopping or self._quarantine.is_busy
        with suppress(Empty):
            return self._stops.get(timeout=_QUICK_TICK_SECONDS if quick else _TICK_SECONDS)
        return None

    def _spawn(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._crash = self._crash or error
                self._stops.put(False)

        threading.Thread(target=guarded, name=f"shardq: {name}", daemon=True).start()
