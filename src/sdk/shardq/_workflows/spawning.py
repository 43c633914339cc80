"""Sends the steps that a pass has added."""

import asyncio
from typing import Any

from shardq import _tracing
from shardq._client import AsyncClient
from shardq._outcomes import Fail, NotNow, Outcome
from shardq._workflows.pending import Pending
from shardq._workflows.replay import Replay
from shardq.limits import MAX_FLOW_STEPS
from shardq.v1 import task_pb2 as api

# More at once would keep the shard's other queues waiting.
_STEPS_AT_ONCE = 125
_BYTES_AT_ONCE = 1 << 20


class Waiting(Outcome):
    """The last steps and the wait travel as the delivery's settlement, so they cost no call."""

    def __init__(self, spawn: api.Spawn) -> None:
        self._spawn = spawn

    def _settlement(self, token: str) -> api.Settlement:
        return api.Settlement(lease_token=token, spawn=self._spawn)


async def start_and_wait(
    replay: Replay, awaited: Pending[Any], token: str, client: AsyncClient
) -> Waiting:
    *earlier, last = await _spawns(replay)
    for spawn in earlier:
        await _send(spawn, token, client)
    last.wait.until_events = replay.record.events + max(awaited._fewest_events(), 1)
    last.wait.description = awaited._describe()
    return Waiting(last)


async def start_leftovers(replay: Replay, token: str, client: AsyncClient) -> None:
    """For a function that has ended. Timers and values alone would serve nothing now."""
    if any(unsent.is_task for unsent in replay.unsent.values()):
        for spawn in await _spawns(replay):
            await _send(spawn, token, client)


async def _spawns(replay: Replay) -> list[api.Spawn]:
    """All are made before any is sent, so that a bad argument or the limit starts nothing."""
    record = replay.record
    count = record.count + sum(unsent.new_entries for unsent in replay.unsent.values())
    if count > MAX_FLOW_STEPS:
        raise Fail(
            f"the workflow would have {count:,} steps and signals, over the limit of "
            f"{MAX_FLOW_STEPS:,} for a run; give parts of it to other workflows"
        )
    trace = _tracing.present_context()
    spawns, size = [api.Spawn(seen_events=record.events)], 0
    for unsent in replay.unsent.values():
        for step in unsent.steps:
            if len(spawns[-1].steps) == _STEPS_AT_ONCE or size > _BYTES_AT_ONCE:
                spawns.append(api.Spawn(seen_events=record.events))
                size = 0
                await asyncio.sleep(0)
            if trace and unsent.is_task:
                _tracing.stamp(step.task.headers, trace)
            spawns[-1].steps.append(step)
            size += step.ByteSize()
    return spawns


async def _send(spawn: api.Spawn, token: str, client: AsyncClient) -> None:
    [result] = await client._settle([api.Settlement(lease_token=token, spawn=spawn)])
    if result.outcome == api.SETTLE_OUTCOME_REJECTED:
        raise Fail(f"the workflow's steps were refused: {result.error}")
    if result.outcome != api.SETTLE_OUTCOME_APPLIED:
        # The lease has ended, so this only stops the pass.
        raise NotNow(delay=0)
