"""Runs the leader, its jobs and its reports for as long as this node leads its shard."""

import asyncio

import psycopg

from shardq_broker.core.parcels import LARGE_PARCELS_PRIORITY
from shardq_broker.features.forwarding.job import Forwarder, ReceiptSweeper
from shardq_broker.features.idle_expiry.job import IdleExpiry
from shardq_broker.features.limits.job import Borrower, QueueReporter
from shardq_broker.features.moves.job import Mover
from shardq_broker.features.operations.job import BulkRunner
from shardq_broker.features.orphans.job import ParentFinder
from shardq_broker.features.output.job import OutputEraser
from shardq_broker.features.restores.job import Verifier
from shardq_broker.features.schedules.job import Scheduler
from shardq_broker.features.settings.job import SettingsSync
from shardq_broker.features.tenants.job import TenantReporter
from shardq_broker.features.workflows.job import Cleaner
from shardq_broker.loop.dispatch import Report, dispatch
from shardq_broker.loop.jobs import Job, keep_running
from shardq_broker.loop.large import LargeCommands
from shardq_broker.loop.turn_loop import TurnLoop
from shardq_broker.reports.history.job import Historian
from shardq_broker.store.listings import Readers
from shardq_broker.tasks.damage.job import DamageReporter
from shardq_broker.tasks.identities.job import IdentityReader
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.turn import Command
from shardq_cluster.errors import ApiError
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.process.tasks import BackgroundTasks
from shardq_cluster.v1.link_pb2 import Reply, Request


class Term:
    def __init__(self, number: int, leader: TurnLoop, peers: ShardClient, readers: Readers) -> None:
        self.number = number
        self.leader = leader
        self._peers = peers
        self._readers = readers
        self._verifier = Verifier(leader, peers)
        self._tasks = BackgroundTasks()
        self._over = asyncio.Event()
        self._large = LargeCommands(leader.submit)
        leader.reachable = False
        leader.shard.settings_unverified_until = leader.shard.now + SECOND

    async def run(self) -> None:
        """Returns when the leader has been closed; raises when it has lost its database."""
        borrower = Borrower(self.leader, self._peers, self.number, self._tasks)
        jobs: list[Job] = [
            self._verifier,
            DamageReporter(self.leader),
            IdentityReader(self.leader, self._readers),
            SettingsSync(self.leader, self._peers),
            Mover(self.leader, self._peers, self._readers),
            TenantReporter(self.leader, self._peers, borrower, self._tasks),
            IdleExpiry(self.leader, self._peers),
            Historian(self.leader, self._peers, self._readers),
            Cleaner(self.leader),
            OutputEraser(self.leader),
            ParentFinder(self.leader, self._peers),
            ReceiptSweeper(self.leader, self._peers),
            Forwarder(self.leader, self._peers),
            Forwarder(self.leader, self._peers, LARGE_PARCELS_PRIORITY),
            Scheduler(self.leader, self._peers),
            BulkRunner(self.leader, self._peers),
            QueueReporter(self.leader, borrower),
        ]
        async with self._tasks:
            self._tasks.start("turns", self._take_turns())
            for job in jobs:
                self._tasks.start(type(job).__name__, keep_running(job, self.leader.problems))
            try:
                await self._tasks.until(self._over)
            finally:
                self._over.set()
                self._large.close()

    async def _take_turns(self) -> None:
        await self.leader.run()
        self._over.set()

    def handle(self, request: Request, caller: Caller) -> None:
        work = dispatch(request, caller, self._peers.topology)
        if isinstance(work, Command):
            self._large.submit(work, request, caller)
        elif self._over.is_set():
            caller.reply(request.id, Reply(again=True))
        else:
            self._tasks.start("report", self._report(work, caller, request.id))

    def abandon(self, caller: Caller, numbers: list[int]) -> None:
        self._large.abandon(caller, numbers)
        self.leader.abandon(caller, numbers)

    async def _report(self, report: Report, caller: Caller, request_id: int) -> None:
        reply = Reply(again=True)
        try:
            reply = await report(self.leader, self._readers)
        except psycopg.OperationalError:
            pass
        except ApiError as refusal:
            reply = refusal.as_reply()
        except Exception as error:
            reply = self.leader.faults.note(error, "a listing")
        finally:
            caller.reply(request_id, reply)
