"""This shard's part in what a change to a queue's settings would erase."""

from shardq.v1.admin_service_pb2 import Erasure
from shardq_broker.core.rows import CANCELLED, DEAD, DONE
from shardq_broker.core.slots import Phase
from shardq_broker.store.listings import Readers, Span, count_spans
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import LinkCall
from shardq_cluster.v1.link_pb2 import Page, Reply
from shardq_cluster.values.erasures import shortened

_MOST_COUNTED = 100_000
# The other setting that erases, the idle expiry, takes every lane.
_LANES = {"retention": (DONE, CANCELLED), "dead_retention": (DEAD,)}


async def count_erasures(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    before, after = (each.queue for each in call.request.count_erasures.settings)
    table, now = leader.shard.slots, leader.clock.now()
    # A given slot is still in the counts, until its new owner has confirmed.
    reply = Reply(page=Page(slots=b"" if table.in_phase(Phase.GIVEN) else bytes(table.owned)))
    queue = leader.shard.queues.get(after.name)
    counts = dict(queue.counts) if queue else {}
    for setting, length in shortened(before, after).items():
        lanes = _LANES.get(setting, counts)
        erasure = Erasure(setting=setting, tasks=sum(counts.get(lane, 0) for lane in lanes))
        if erasure.tasks and setting in _LANES:
            spans = [Span(after.name, lane, 0, now - length, _MOST_COUNTED) for lane in lanes]
            async with readers.connection() as connection:
                aged = sum(await count_spans(connection, table.owned, spans))
            erasure.at_once = min(aged, erasure.tasks) if length else erasure.tasks
        reply.erasures.append(erasure)
    return reply
