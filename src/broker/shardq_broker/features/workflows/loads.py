"""Loading what spawns and endings need."""

from collections import defaultdict
from collections.abc import Iterable

from shardq.v1 import task_pb2 as api
from shardq_broker.core.rows import Row
from shardq_broker.features.forwarding.outbox import send_items
from shardq_broker.features.workflows.children import (
    end_steps,
    ending_of,
    identity_of_parent,
    rows_for_ending,
)
from shardq_broker.features.workflows.cleanup import request_cleanup
from shardq_broker.features.workflows.record import LARGEST_FAILURE, entry_identity
from shardq_broker.loop.turn import Turn
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import FLOW_STEPS
from shardq_cluster.v1.records_pb2 import Ending


async def load_for_rules(turn: Turn, rows: Iterable[Row | None]) -> None:
    """The details of tasks, and the payloads of entries."""
    present = list(filter(None, rows))
    await turn.load_bodies_regardless(present, payloads=False)
    await turn.load_bodies_regardless(
        [it for it in present if it.queue == FLOW_STEPS], payloads=True
    )


async def load_spawned(turn: Turn, settled: Iterable[tuple[Row | None, api.Settlement]]) -> None:
    """The entries that these settlements' spawns name."""
    rows, unread, revived = turn.shard.work.rows, [], []
    for parent, settlement in settled:
        if not (parent and settlement.HasField("spawn")):
            continue
        slot, flow = slot_of(parent.identity), parent.read_details().shown.flow
        flow_id = flow.id or str(parent.id)
        entries = [entry_identity(slot, flow_id, step.name) for step in settlement.spawn.steps]
        if flow.id:
            unread += entries
        else:
            for identity in entries:
                rows.setdefault(identity, None)
        if flow.rerun_until:
            revived += entries
    await turn.load(unread)
    small = [row for row in map(rows.get, revived) if row and row.size < LARGEST_FAILURE]
    await turn.load_bodies_regardless(small, payloads=True)


async def follow_workflows(turn: Turn) -> None:
    """Tell parents of their children's and timers' ends, and clean up after parents."""
    shard, work = turn.shard, turn.shard.work
    children, timers = list(work.children.values()), work.timers
    cancelled, gone = work.cancelled_parents, work.gone_parents
    work.children, work.timers, work.cancelled_parents, work.gone_parents = {}, [], [], []
    await turn.load_bodies_regardless([*children, *timers, *cancelled, *gone], payloads=False)
    local, remote = [], defaultdict(list)
    for row in children:
        ending = ending_of(row)
        slot = slot_of(identity_of_parent(ending.parent))
        if slot == slot_of(row.identity):
            local.append(ending)
        else:
            remote[row.identity[:2], slot].append(ending)
    for (cause, slot), endings in remote.items():
        send_items(shard, cause, slot, "endings", endings)
    done = api.FlowStep(state=api.TASK_STATE_DONE)
    local += [Ending(parent=row.read_details().shown.parent, step=done) for row in timers]
    identities = [identity for ending in local for identity in rows_for_ending(ending)]
    await turn.load(identities)
    await load_for_rules(turn, map(work.rows.get, identities))
    end_steps(shard, local)
    for row in cancelled:
        request_cleanup(shard, row, erase=False)
    for row in gone:
        request_cleanup(shard, row, erase=True)
