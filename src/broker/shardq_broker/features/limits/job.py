"""Tells queues' homes what this shard uses and wants of their limits, and takes their loans."""

import time
from collections import defaultdict
from functools import partial
from itertools import count

from shardq_broker.core.queues import QueueState
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.turn import Turn
from shardq_broker.tasks.delivery.rules import ready_count
from shardq_cluster.errors import Unreachable
from shardq_cluster.format.identity import slot_for
from shardq_cluster.format.records import ledger_of
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.process.tasks import Tasks
from shardq_cluster.v1.link_pb2 import Borrow, Need, Reply, Request

_TICK_SECONDS = 0.02
_QUEUES_AT_ONCE = 500
# The last term's deliveries are forgotten. A home of level 1 does not allow for them, so we wait.
_INHERITED_PERMITS = SECOND + SECOND // 20


class Borrower:
    def __init__(self, leader: Leader, peers: ShardClient, term: int, tasks: Tasks) -> None:
        self._leader = leader
        self._peers = peers
        self._term = term
        self._tasks = tasks
        self._sequence = count(1)
        # One report at a time for each queue; a slow home holds up only its own.
        self._asking: set[QueueState] = set()
        shard = leader.shard
        self._rated_before = {queue for queue in shard.queues.values() if queue.policy.permits}
        self._started_at = shard.now
        shard.borrowing.update(queue for queue in shard.queues.values() if queue.policy.limited)

    async def run_once(self) -> float:
        if not self._leader.shard.borrowing:
            self._leader.watchers.borrowing.clear()
            await self._leader.watchers.borrowing.wait()
        needs, seconds = await self._leader.perform(self._collect)
        for home, some in needs.items():
            self._tasks.start(f"borrow from {home}", self._ask(home, some))
        return _TICK_SECONDS + 20 * seconds

    async def _collect(self, turn: Turn) -> tuple[dict[str, dict[QueueState, Need]], float]:
        """In a turn, so that what is reported as given up has been committed by then."""
        shard, topology, began = turn.shard, self._peers.topology, time.process_time()
        if topology.level >= 2 or shard.now > self._started_at + _INHERITED_PERMITS:
            self._rated_before.clear()
        needs: defaultdict[str, dict[QueueState, Need]] = defaultdict(dict)
        for queue in shard.borrowing - self._asking - self._rated_before:
            home, limits = topology.owners[slot_for(queue.name)], queue.limits
            if home not in topology.leaders or len(needs.get(home, ())) == _QUEUES_AT_ONCE:
                continue
            version, ready = queue.settings.version, ready_count(shard, queue)
            need = limits.need(
                shard.now, version, queue.leased, queue.pending(), ready, early=topology.level >= 2
            )
            if need is None or not queue.policy.limited:
                shard.borrowing.discard(queue)
            elif limits.is_urgent(shard.now, need):
                limits.note_report(shard.now)
                needs[home][queue] = need
                self._asking.add(queue)
        return needs, time.process_time() - began

    async def _ask(self, home: str, needs: dict[QueueState, Need]) -> None:
        name = self._leader.shard.slots.shard
        borrow = Borrow(
            shard=name, term=self._term, sequence=next(self._sequence), needs=needs.values()
        )
        request = Request(subjects=[ledger_of(queue.name) for queue in needs], borrow=borrow)
        try:
            reply = await self._peers.ask(home, request, 5)
            await self._leader.perform(partial(_receive, needs=needs, reply=reply))
        except Unreachable:
            pass  # The term is over.
        finally:
            self._asking -= needs.keys()


async def _receive(turn: Turn, needs: dict[QueueState, Need], reply: Reply) -> None:
    for (queue, need), loan in zip(needs.items(), reply.loans, strict=False):
        if loan.noted and need.settings_version == queue.settings.version:
            queue.limits.receive(turn.shard.now, need, loan)
            turn.shard.work.hints_dirty.add(queue)
