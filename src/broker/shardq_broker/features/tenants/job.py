"""Reports to tenants' homes, takes their loans, and hears their recalls."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count, repeat

from shardq_broker.core.queues import QueueState
from shardq_broker.core.shard import Shard
from shardq_broker.features.tenants.limits import TenantAccount
from shardq_broker.features.tenants.loads import recall_stale_loans
from shardq_broker.features.tenants.reporting import need_of, review
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.turn import Turn
from shardq_cluster.errors import ApiError
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import subject_of_ledger
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.link.topology import Topology
from shardq_cluster.process.tasks import Tasks, wait_for_event
from shardq_cluster.v1.link_pb2 import Borrow, Loan, Need, Reply, Request

_ACCOUNTS_AT_ONCE = 500
_REVIEW_SECONDS = 0.1
# Reporting and reviewing each rest for this many times as long as they work.
_REST_FOR_REPORTS, _REST_FOR_REVIEW = 5, 20
# A shard that has got nothing asks again after a second, or less often if it has many accounts.
_REFRESH_FOR_ACCOUNT = 5000
_ASK_SECONDS = 5

Reports = list[tuple[QueueState, TenantAccount, Need]]


class TenantBorrower:
    def __init__(self, leader: Leader, peers: ShardClient, term: int, tasks: Tasks) -> None:
        self._leader = leader
        self._peers = peers
        self._term = term
        self._tasks = tasks
        self._sequence = count(1)
        self._audit = LedgerAudit(leader, peers.topology)
        self._review_at = 0.0
        # The homes whose recalls we await.
        self._listening: set[str] = set()

    async def run_once(self) -> float:
        leader = self._leader
        if self._peers.topology.level >= 2:
            await self._audit.run_once()
        if leader.shard.tenants_borrowing:
            await wait_for_event(
                leader.watchers.tenants_changed, self._review_at - time.monotonic()
            )
        else:
            self._listen()
            await wait_for_event(leader.watchers.tenants_changed, 1)
        leader.watchers.tenants_changed.clear()
        if not leader.shard.tenants_borrowing:
            return 0
        reports, seconds = await leader.perform(self._collect)
        for home, some in reports.items():
            self._tasks.start(f"borrow from {home}", self._ask(home, some))
        self._listen()
        return _REST_FOR_REPORTS * seconds

    async def _collect(self, turn: Turn) -> tuple[dict[str, Reports], float]:
        """In a turn, so that what is reported as given up has been committed by then."""
        shard, topology = turn.shard, self._peers.topology
        if time.monotonic() >= self._review_at:
            self._review(shard)
        began, room = time.process_time(), _ACCOUNTS_AT_ONCE
        reports: defaultdict[str, Reports] = defaultdict(list)
        for queue in shard.tenants_borrowing:
            for account in list(queue.tenants.changed):
                home = topology.owners[slot_of(account.ledger)]
                if account.is_reporting or home not in topology.leaders:
                    continue
                if not room:
                    turn.watchers.tenants_changed.set()
                    break
                room -= 1
                queue.tenants.changed.remove(account)
                if need := need_of(queue, account, shard.now):
                    account.is_reporting = True
                    reports[home].append((queue, account, need))
        return reports, time.process_time() - began

    def _review(self, shard: Shard) -> None:
        began = time.process_time()
        shard.tenants_borrowing = {it for it in shard.tenants_borrowing if it.tenants.accounts}
        accounts = sum(len(queue.tenants.accounts) for queue in shard.tenants_borrowing)
        for queue in shard.tenants_borrowing:
            review(queue, shard.now, max(SECOND, accounts * _REFRESH_FOR_ACCOUNT))
        rest = _REST_FOR_REVIEW * (time.process_time() - began)
        self._review_at = time.monotonic() + max(_REVIEW_SECONDS, rest)

    async def _ask(self, home: str, reports: Reports) -> None:
        borrow = Borrow(
            shard=self._leader.shard.slots.shard,
            term=self._term,
            sequence=next(self._sequence),
            needs=[need for _, _, need in reports],
        )
        request = Request(subjects=[account.ledger for _, account, _ in reports], borrow=borrow)
        reply = await self._peers.ask(home, request, _ASK_SECONDS)
        with suppress(ApiError):
            await self._leader.perform(partial(_receive, reports=reports, reply=reply))
        if not all(loan.noted for loan in reply.loans) or not reply.loans:
            # The home is away, or has other settings than ours, which takes a moment to mend.
            await asyncio.sleep(_REVIEW_SECONDS)
        for queue, account, _ in reports:
            account.is_reporting = False
            if account in queue.tenants.changed:
                self._leader.watchers.tenants_changed.set()

    def _listen(self) -> None:
        """A home may also recall what an earlier term of ours borrowed, so we always listen."""
        topology = self._peers.topology
        if topology.level >= 2:
            for home in topology.leaders.keys() - self._listening:
                self._listening.add(home)
                self._tasks.start(f"hear recalls from {home}", self._hear_recalls(home))

    async def _hear_recalls(self, home: str) -> None:
        request = Request(await_recalls=self._leader.shard.slots.shard)
        try:
            while True:
                reply = await self._peers.ask(home, request)
                # A home that has failed may have lost recalls, and what we told it.
                failed = reply.again or reply.in_doubt or reply.error_code
                ledgers = self._ledgers_at(home) if failed else list(reply.recalls)
                if ledgers:
                    await self._leader.perform(partial(_recall, ledgers=ledgers))
                if failed:
                    await asyncio.sleep(_REVIEW_SECONDS)
                    return
        except ApiError:
            pass  # The term is over.
        finally:
            self._listening.remove(home)

    def _ledgers_at(self, home: str) -> list[bytes]:
        owners = self._peers.topology.owners
        return [
            account.ledger
            for queue in self._leader.shard.tenants_borrowing
            for account in queue.tenants.accounts.values()
            if owners[slot_of(account.ledger)] == home
        ]


class LedgerAudit:
    """Recalls what shards borrowed in their earlier terms.

    A shard that restarts opens an account again only for a tenant that has work. Without this, the
    rest would stay lent: others could not have it, and its ledgers would never go.
    """

    def __init__(self, leader: Leader, topology: Topology) -> None:
        self._leader = leader
        self._topology = topology
        # For each shard, the term for which the ledgers here were last looked through.
        self._audited: dict[str, int] = {}

    async def run_once(self) -> None:
        statuses = filter(None, map(self._topology.status_of, self._topology.leaders))
        terms = {status.shard: status.term for status in statuses}
        if terms.items() <= self._audited.items():
            return
        after: int | None = 0
        while after is not None:
            after = await self._leader.perform(
                partial(recall_stale_loans, terms=terms, after=after)
            )
        self._audited |= terms


async def _recall(turn: Turn, ledgers: list[bytes]) -> None:
    for name, tenant in map(subject_of_ledger, ledgers):
        if (queue := turn.shard.queues.get(name)) and (account := queue.tenants.account(tenant)):
            account.must_report = True
            queue.tenants.changed.add(account)
            turn.shard.work.hints_dirty.add(queue)


async def _receive(turn: Turn, reports: Reports, reply: Reply) -> None:
    for (queue, account, need), loan in zip(reports, reply.loans or repeat(Loan()), strict=False):
        if loan.noted and need.settings_version == account.policy.version:
            account.limits.receive(turn.shard.now, need, loan)
            queue.tenants.unblock(account.tenant)
            if account.limits.has_spare(
                turn.shard.now, queue.tenants.leased[account.tenant], is_waiting=True
            ):
                queue.tenants.changed.add(account)
        else:
            account.must_report = True
            queue.tenants.changed.add(account)
        turn.shard.work.hints_dirty.add(queue)
