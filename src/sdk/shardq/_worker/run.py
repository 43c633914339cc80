"""One run of a worker. Its main loop has a thread, so a handler that blocks cannot stall it."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty, SimpleQueue

from shardq._client import Client
from shardq._worker.context import CallContexts
from shardq._worker.handler import Handler
from shardq._worker.leases import LeaseKeeper
from shardq._worker.log import log
from shardq._worker.monitor import Heartbeat, Monitor
from shardq._worker.puller import Puller
from shardq._worker.quarantine import Quarantine
from shardq._worker.rpc_pool import RpcPool
from shardq._worker.runners import Executor, LoopRunner, ThreadRunner
from shardq._worker.settler import Settler
from shardq._worker.slots import HandlerSlots
from shardq.errors import ResourceExhausted

_TICK_SECONDS = 0.1
_QUICK_TICK_SECONDS = 0.005
# How long a stopping worker keeps trying to report finished work to a cluster that is away.
_FINAL_SETTLE_SECONDS = 15
_HEALTH_CHECK_SECONDS = 1
_LEAST_UNTIMED_SILENCE = 30
# On a busy machine a heartbeat may be this late.
_SILENCE_MARGIN = 5


def _max_silence(puller: Puller) -> float:
    """C code may hold the GIL until the call has timed out or its lease has lapsed."""
    untimed = max(puller.leases.longest_lease, _LEAST_UNTIMED_SILENCE)
    return math.ceil(min(puller.slots.handler.timeout or untimed, untimed)) + _SILENCE_MARGIN


def _reporting_metrics(all_slots: Sequence[HandlerSlots]) -> AbstractContextManager[None]:
    """OpenTelemetry is optional."""
    try:
        from shardq._worker.metrics import watching
    except ModuleNotFoundError:
        return nullcontext()
    return watching(all_slots)


class WorkerStuck(ResourceExhausted):
    """Handlers that hang have used up the worker. Only a new process can go on."""


class WorkerRun:
    def __init__(
        self,
        # Each with the executor that its threads use, or None to run on the event loop.
        handlers: Mapping[Handler, Executor | None],
        client: Client,
        *,
        name: str,
        grace: float,
        contexts: CallContexts,
        # Each item asks for a stop, and says whether to abandon running tasks.
        stops: SimpleQueue[bool],
        monitor: Monitor,
        is_fork_server_alive: Callable[[], bool],
    ) -> None:
        self._grace = grace
        self._stops = stops
        self._monitor = monitor
        self._is_fork_server_alive = is_fork_server_alive
        self._crash: BaseException | None = None
        self._rpcs = RpcPool(self._spawn)
        self._settler = Settler(client, self._rpcs.submit)
        self._quarantine = Quarantine()
        self._beating = threading.Lock()
        self._ended = False
        self._next_health_check = 0.0
        self._pullers: list[Puller] = []
        loop = asyncio.get_running_loop()
        for handler, executor in handlers.items():
            slots = HandlerSlots(handler, self._settler, monitor.may_begin)
            runner = (
                ThreadRunner(slots, executor) if executor else LoopRunner(slots, loop, contexts)
            )
            leases = LeaseKeeper(slots, client, self._rpcs.submit)
            self._pullers.append(
                Puller(slots, runner, leases, client, name, self._quarantine.admit, self._beat)
            )

    def run(self) -> None:
        """Blocks until the worker has stopped."""
        try:
            with _reporting_metrics([puller.slots for puller in self._pullers]):
                self._beat()
                for puller in self._pullers:
                    self._spawn(f"pull for {puller.slots.handler.name}", puller.run)
                while (abandon := self._tick(stopping=False)) is None:
                    pass
                self._drain(abandon)
        finally:
            with self._beating:
                self._ended = True
            self._monitor.on_end(stuck=isinstance(self._crash, WorkerStuck))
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
            if puller.slots.handler.in_child_process:
                puller.slots.release_unwanted()
        self._beat()
        self._check_health()
        quick = stopping or self._quarantine.is_busy
        with suppress(Empty):
            return self._stops.get(timeout=_QUICK_TICK_SECONDS if quick else _TICK_SECONDS)
        return None

    def _beat(self) -> None:
        """Also called before an idle handler's calls begin, since one may freeze the process."""
        with self._beating:
            if self._ended:
                return
            busy = [puller for puller in self._pullers if puller.slots.held]
            handlers = [puller.slots.handler for puller in busy]
            self._monitor.on_heartbeat(
                Heartbeat(
                    max_silence=max(map(_max_silence, busy), default=_LEAST_UNTIMED_SILENCE),
                    busy=tuple(handler.name for handler in handlers),
                    timed=bool(handlers) and all(handler.timeout for handler in handlers),
                )
            )

    def _check_health(self) -> None:
        if time.monotonic() < self._next_health_check:
            return
        self._next_health_check = time.monotonic() + _HEALTH_CHECK_SECONDS
        for puller in self._pullers:
            puller.slots.log_slow_calls()
            if reason := puller.runner.why_stuck():
                self._give_up(f'{reason}; with executor="process" such calls are killed')
                # Calls on a blocked loop would never end, and the drain would wait for them.
                puller.slots.release_running()
        if not self._is_fork_server_alive():
            self._give_up("the process that starts its child processes was killed")
            for puller in self._pullers:
                if puller.slots.handler.in_child_process:
                    puller.slots.release_running()

    def _give_up(self, reason: str) -> None:
        if not self._crash:
            self._crash = WorkerStuck(f"the worker cannot go on: {reason}")
            log.error("%s", self._crash)
            self._stops.put(False)

    def _spawn(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._crash = self._crash or error
                self._stops.put(False)

        threading.Thread(target=guarded, name=f"shardq: {name}", daemon=True).start()
