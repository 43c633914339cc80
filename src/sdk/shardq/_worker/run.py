"""One run of a worker. Its main loop has a thread, so a handler that blocks cannot stall it."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty

from shardq._client.clients import Client
from shardq._consumer import readiness
from shardq._consumer.log import log
from shardq._consumer.puller import TICK_SECONDS
from shardq._consumer.settler import Settler
from shardq._consumer.threads import Threads
from shardq._model.task import Task
from shardq._worker.context import CallContexts
from shardq._worker.controls import Controls
from shardq._worker.failures import Failures
from shardq._worker.handler import Handler
from shardq._worker.intake import Intake
from shardq._worker.monitor import Heartbeat
from shardq._worker.notifier import Notifier
from shardq._worker.quarantine import Quarantine
from shardq._worker.runners import Executor, LoopRunner, Runner, ThreadRunner
from shardq._worker.slots import HandlerSlots
from shardq.errors import ResourceExhausted

_QUICK_TICK_SECONDS = 0.005
# How long a stopping worker keeps trying to report finished work to a cluster that is away.
_FINAL_SETTLE_SECONDS = 15
# How long it waits for the dependencies of calls that were cut short, and then for `on_failure`.
_CLEAN_UP_SECONDS = 3
_LAST_HOOKS_SECONDS = 15
_HEALTH_CHECK_SECONDS = 1
_LEAST_UNTIMED_SILENCE = 30
# On a busy machine a heartbeat may be this late.
_SILENCE_MARGIN = 5


def _max_silence(intake: Intake) -> float:
    """C code may hold the GIL until the call has timed out or its lease has lapsed."""
    untimed = max(intake.puller.leases.longest_lease, _LEAST_UNTIMED_SILENCE)
    return math.ceil(min(intake.handler.timeout or untimed, untimed)) + _SILENCE_MARGIN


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
        controls: Controls,
        on_failure: Sequence[Callable[..., object]],
        is_fork_server_alive: Callable[[], bool],
    ) -> None:
        self._grace = grace
        self._stops = controls.stops
        self._monitor = controls.monitor
        self._is_fork_server_alive = is_fork_server_alive
        self._crash: BaseException | None = None
        self._threads = Threads(self._on_crash)
        loop = asyncio.get_running_loop()
        self._notifier = Notifier(on_failure, loop, self._threads)
        self._failures = Failures(contexts, self._held_tasks, self._notifier.add)
        self._settler = Settler(client, self._threads.submit, self._failures)
        self._quarantine = Quarantine()
        self._beating = threading.Lock()
        self._ended = False
        self._is_draining = False
        self._next_health_check = 0.0

        def new_runner(slots: HandlerSlots) -> Runner:
            executor = handlers[slots.handler]
            return ThreadRunner(slots, executor) if executor else LoopRunner(slots, loop, contexts)

        self._intakes = [
            Intake(
                handler,
                client,
                self._threads,
                self._settler,
                failures=self._failures,
                notifier=self._notifier,
                worker_name=name,
                new_runner=new_runner,
                may_begin=controls.monitor.may_begin,
                run_alone=self._quarantine.admit,
                on_busy=self._beat,
            )
            for handler in handlers
        ]

    def run(self) -> None:
        """Blocks until the worker has stopped."""
        try:
            with (
                _reporting_metrics([intake.slots for intake in self._intakes]),
                readiness.reporting("worker", self._why_unready),
            ):
                self._beat()
                for intake in self._intakes:
                    intake.puller.start()
                while (abandon := self._tick(stopping=False)) is None:
                    pass
                self._wind_up(self._drain(abandon))
        finally:
            with self._beating:
                self._ended = True
            self._monitor.on_end(stuck=isinstance(self._crash, WorkerStuck))
            for intake in self._intakes:
                intake.puller.close()
                intake.runner.close()
            self._threads.close()
        if self._crash:
            raise self._crash

    def _held_tasks(self) -> Iterator[tuple[Handler, Task]]:
        for intake in self._intakes:
            yield from ((intake.handler, task) for task, _ in intake.slots.held_tasks())

    def _why_unready(self) -> list[str]:
        if self._is_draining:
            return [str(self._crash) if isinstance(self._crash, WorkerStuck) else "it is stopping"]
        troubles = [intake.puller.trouble for intake in self._intakes]
        return [f"the worker gets no tasks: {trouble}" for trouble in troubles if trouble]

    def _drain(self, abandon: bool) -> bool:
        """Stop taking, hand back what has not begun, finish the rest under lease, and report it.

        Returns whether it was told to abandon its work.
        """
        self._is_draining = True
        all_slots = [intake.slots for intake in self._intakes]
        for intake in self._intakes:
            intake.pause()
        log.info(
            "stopping; %d handler calls are running", sum(slots.running for slots in all_slots)
        )
        grace_ends, give_up = time.monotonic() + self._grace, math.inf
        while not all(intake.is_idle() for intake in self._intakes):
            now = time.monotonic()
            if abandon or now > grace_ends:
                for slots in all_slots:
                    slots.release_running()
            if not any(slots.running for slots in all_slots):
                give_up = min(give_up, now + (2 if abandon else _FINAL_SETTLE_SECONDS))
            if now > give_up:
                log.warning("the cluster is out of reach; unsettled tasks will be delivered again")
                break
            abandon = self._tick(stopping=True) or abandon
        return abandon

    def _wind_up(self, abandon: bool) -> None:
        """The stop hooks come next, and may close what these still need."""
        self._failures.report_unanswered()
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            is_cleaning = any(it.handler.providers and it.slots.overrunning for it in self._intakes)
            if not (
                (is_cleaning and waited < _CLEAN_UP_SECONDS)
                or (self._notifier.is_busy and waited < (2 if abandon else _LAST_HOOKS_SECONDS))
            ):
                break
            abandon = self._tick(stopping=True) or abandon
        self._notifier.close()

    def _tick(self, *, stopping: bool) -> bool | None:
        """Returns a request to stop, if one came."""
        self._quarantine.run_once(self._intakes, stopping=stopping)
        self._settler.repeat_unanswered()
        for intake in self._intakes:
            intake.run_once()
        self._beat()
        self._check_health()
        quick = stopping or self._quarantine.is_busy
        with suppress(Empty):
            return self._stops.get(timeout=_QUICK_TICK_SECONDS if quick else TICK_SECONDS)
        return None

    def _beat(self) -> None:
        """Also called before an idle handler's calls begin, since one may freeze the process."""
        with self._beating:
            if self._ended:
                return
            busy = [intake for intake in self._intakes if intake.slots.held]
            handlers = [intake.handler for intake in busy]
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
        for intake in self._intakes:
            intake.slots.log_slow_calls()
            if reason := intake.runner.why_stuck():
                self._give_up(f'{reason}; with executor="process" such calls are killed')
                # Calls on a blocked loop would never end, and the drain would wait for them.
                intake.slots.release_running()
        if not self._is_fork_server_alive():
            self._give_up("the process that starts its child processes was killed")
            for intake in self._intakes:
                if intake.handler.in_child_process:
                    intake.slots.release_running()

    def _give_up(self, reason: str) -> None:
        if not self._crash:
            self._crash = WorkerStuck(f"the worker cannot go on: {reason}")
            log.error("%s", self._crash)
            self._stops.put(False)

    def _on_crash(self, error: BaseException) -> None:
        self._crash = self._crash or error
        self._stops.put(False)
