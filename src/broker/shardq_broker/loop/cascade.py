"""What a turn's changes set off, in the same transaction."""

from shardq_broker.core.shard import WorkingSet
from shardq_broker.features.chains.loads import begin_chains, follow_steps
from shardq_broker.features.workflows.loads import follow_workflows
from shardq_broker.loop.turn import Turn
from shardq_broker.tasks.groups.loads import choose_heads


async def cascade(turn: Turn) -> None:
    work = turn.shard.work
    while work.steps or work.groups or _moves_workflows(work):
        if _moves_workflows(work):
            await follow_workflows(turn)
        if work.steps:
            await follow_steps(turn)
        if work.groups:
            await begin_chains(turn, await choose_heads(turn))
    for queue in work.counts_dirty:
        if queue.settings.deleted and any(queue.counts.values()):
            queue.settings.deleted = False
            work.settings_dirty.add(queue)


def _moves_workflows(work: WorkingSet) -> bool:
    return bool(work.children or work.timers or work.cancelled_parents or work.gone_parents)
