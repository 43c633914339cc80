"""Sends the steps that a pass has added, and what it has made of the record."""

import asyncio
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from shardq._client.clients import AsyncClient
from shardq._client.consuming import settle
from shardq._model import tracing
from shardq._model.outcomes import NotNow, Outcome, Retry, uncaught
from shardq._workflows.replay import Replay
from shardq._workflows.waits import SignalWait, Wait
from shardq.limits import MAX_ERROR_BYTES
from shardq.protocol.reasons import Reason
from shardq.v1 import task_pb2 as api

# More at once would keep the shard's other queues waiting.
_STEPS_AT_ONCE = 125
# Half of what nginx allows a request.
_BYTES_AT_ONCE = 512 << 10
_MOST_SIGNALS_SHOWN = 8


class Waiting(Outcome):
    """The last steps and the wait travel as the delivery's settlement, so they cost no call."""

    def __init__(self, spawn: api.Spawn) -> None:
        self._spawn = spawn

    def to_settlement(self, token: str) -> api.Settlement:
        return api.Settlement(lease_token=token, spawn=self._spawn)


async def start_and_wait(
    replay: Replay, awaited: Wait[Any], token: str, client: AsyncClient
) -> Waiting:
    for timer in awaited.timers():
        replay.losers.pop(timer.name, None)
        if timer.must_reopen():
            replay.add(api.NewFlowStep(name=timer.name, timer=Duration(), again=True), is_new=False)
    *earlier, last = await _spawns(replay, list(replay.losers))
    for spawn in earlier:
        await _send(_timed(spawn, replay), token, client)
    # The end of each of these timers is an event too, whether it is closed or has just fired.
    needed = max(awaited.fewest_events(), 1) + len(replay.losers)
    last.wait.until_events = replay.record.events + needed
    last.wait.description = awaited.describe()
    signals = [it for it in awaited.undecided() if isinstance(it, SignalWait)]
    names = dict.fromkeys(it.name for it in signals if it.fewest_events())
    last.wait.signals.extend(list(names)[:_MOST_SIGNALS_SHOWN])
    return Waiting(_timed(last, replay))


async def start_leftovers(replay: Replay, task: api.Task, client: AsyncClient, well: bool) -> None:
    """For a function that has ended, `well` or not. Timers and values alone would serve nothing.

    The cluster takes a success to have used all that was delivered, unless it is told otherwise.
    """
    has_tasks = any(step.HasField("task") for step, _ in replay.unsent.values())
    must_tell = well and (replay.record.events != task.flow.events or _skipped_events(replay))
    if not (has_tasks or must_tell or replay.set_aside):
        return
    if not has_tasks:
        replay.unsent.clear()
    for spawn in await _spawns(replay, []):
        spawn.last = well
        await _send(_timed(spawn, replay), task.lease_token, client)


def _skipped_events(replay: Replay) -> list[api.EventRange]:
    """Events that are neither signals nor failures do not matter, so a range runs across them."""
    record, taken = replay.record, replay.signals_taken
    skipped = record.failures - replay.learnt
    skipped.update(
        it.event for name in record.signals for it in replay.signals(name)[taken[name] :]
    )
    if not skipped:
        return []
    used = [it.event for name in taken for it in replay.signals(name)[: taken[name]]]
    ranges: list[api.EventRange] = []
    is_in_range = False
    for event in sorted([*skipped, *used, *replay.learnt]):
        if event in skipped and is_in_range:
            ranges[-1].last = event
        elif event in skipped:
            ranges.append(api.EventRange(first=event, last=event))
        is_in_range = event in skipped
    return ranges


async def _spawns(replay: Replay, timers_to_close: list[str]) -> list[api.Spawn]:
    """Signals are set aside before any step is started that rests on it."""
    seen = api.Spawn(seen_events=replay.record.events, skipped_events=_skipped_events(replay))
    spawns: list[api.Spawn] = []
    count, size = _STEPS_AT_ONCE, 0

    async def with_room(more_bytes: int = 0) -> api.Spawn:
        nonlocal count, size
        if count == _STEPS_AT_ONCE or size + more_bytes > _BYTES_AT_ONCE:
            if spawns:
                await asyncio.sleep(0)
            spawns.append(api.Spawn())
            spawns[-1].CopyFrom(seen)
            count = size = 0
        count, size = count + 1, size + more_bytes
        return spawns[-1]

    trace = tracing.present_context()
    for signal in replay.set_aside:
        signal.error = signal.error[:MAX_ERROR_BYTES]
        (await with_room(len(signal.error))).set_aside.append(signal)
    for step, _ in replay.unsent.values():
        if trace and step.HasField("task"):
            tracing.stamp(step.task.headers, trace)
        (await with_room(step.ByteSize())).steps.append(step)
    for name in timers_to_close:
        (await with_room()).close_timers.append(name)
    return spawns or [seen]


def _timed(spawn: api.Spawn, replay: Replay) -> api.Spawn:
    """A timer's length counts from its spawn, so an instant becomes a length only then."""
    for step in spawn.steps if replay.deadlines else ():
        if deadline := replay.deadlines.get(step.name):
            step.timer.FromTimedelta(max(deadline - replay.now(), timedelta(0)))
    return spawn


async def _send(spawn: api.Spawn, token: str, client: AsyncClient) -> None:
    [result] = await settle(client.caller, [api.Settlement(lease_token=token, spawn=spawn)])
    if result.outcome == api.SETTLE_OUTCOME_REJECTED:
        problem = f"the workflow's steps were refused: {result.error}"
        raise Retry(problem) if result.reason == Reason.PAYLOAD_TOO_LARGE else uncaught(problem)
    if result.outcome != api.SETTLE_OUTCOME_APPLIED:
        # The lease has ended, so this only stops the pass.
        raise NotNow(delay=0)
