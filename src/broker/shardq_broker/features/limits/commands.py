"""Answering shards that borrow from the limits of queues whose home is here."""

from shardq_broker.core.records import content_of, store_record
from shardq_broker.features.limits.lending import Lender
from shardq_broker.loop.turn import Call, Turn
from shardq_cluster.format.identity import names_of
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import Ledger


async def lend(turn: Turn, call: Call) -> Reply:
    shard, topology, borrow, reply = turn.shard, call.topology, call.request.borrow, Reply()
    owning = set(topology.owners)
    if "" in owning:
        return Reply(again=True)
    serving = owning & topology.leaders.keys()
    # An account is closed only when its shard is gone for certain.
    members = {*owning, *topology.leaders, *topology.config.current.weights, borrow.shard}
    rows = [shard.work.rows[identity] for identity in call.subjects]
    await turn.load_bodies_regardless(filter(None, rows), payloads=True)
    for identity, row, need in zip(call.subjects, rows, borrow.needs, strict=True):
        queue = shard.queues.get(names_of(identity)[2])
        if (
            not (queue and shard.slots.serves(identity))
            or queue.settings.version != need.settings_version
        ):
            reply.loans.add()
            continue
        ledger = content_of(row, Ledger)
        for name in set(ledger.accounts) - members:
            del ledger.accounts[name]
        queue.lender = queue.lender or Lender()
        loan = queue.lender.lend(
            ledger, queue.policy, borrow, need, serving, shard.now, early=call.caller.level >= 2
        )
        reply.loans.append(loan)
        if ledger != content_of(row, Ledger):
            store_record(shard, identity, ledger)
    return reply
