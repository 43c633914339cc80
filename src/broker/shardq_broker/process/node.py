"""A broker process: it stands by, leads, and stands by again until it is stopped."""

import asyncio
import logging
import time
from pathlib import Path

import psycopg

from shardq_broker.loop.faults import Faults, TurnFailed
from shardq_broker.loop.leader import Leader
from shardq_broker.loop.problems import Problems
from shardq_broker.process.bootstrap import join
from shardq_broker.process.clock import system_clock
from shardq_broker.process.election import win_lock
from shardq_broker.process.link_service import LinkService
from shardq_broker.process.metrics import BrokerMetrics
from shardq_broker.process.term import Term
from shardq_broker.store import lock, schema
from shardq_broker.store.listings import new_readers
from shardq_broker.store.session import Connection, Database, drop_connection, first_line
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.errors import Refused
from shardq_cluster.link.frames import accept
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.link.topology import Topology
from shardq_cluster.process.tasks import Tasks, wait_for_event
from shardq_cluster.security.credentials import is_beyond_loopback, refuse_unless_allowed

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2
_DRAIN_SECONDS = 10


class Node:
    def __init__(self, name: str, topology: Topology) -> None:
        self.problems = Problems(time.monotonic)
        self.service = LinkService(name, topology, self.problems)
        self._faults = Faults(self.problems, time.monotonic)
        self._clock = system_clock()
        self.metrics = BrokerMetrics(name, topology)
        self._topology = topology
        self._database = Database.of(topology.config.current, name)
        self._connection: Connection | None = None
        self._term: Term | None = None
        self._stopping = False
        self._term_over = asyncio.Event()

    async def run(self) -> None:
        while not self._stopping:
            try:
                self._reload_database()
                self._connection = await self._database.connect()
                await self._stand_by_and_lead(self._connection)
            except psycopg.errors.InsufficientPrivilege as error:
                raise Refused(f"Postgres refused: {first_line(error)}") from None
            except psycopg.Error as error:
                if not isinstance(error, psycopg.OperationalError):
                    log.exception("A statement failed")
                self._report_problem(f"Postgres is out of reach: {first_line(error)}")
            finally:
                self.problems.clear()
                if self._connection:
                    await self._connection.close()
            await asyncio.sleep(_RETRY_SECONDS)

    async def drain(self) -> None:
        """Answer what has arrived, and give up the lock."""
        self._stopping = True
        if self._term and self._connection:
            self._term.leader.close()
            if not await wait_for_event(self._term_over, _DRAIN_SECONDS):
                drop_connection(self._connection)

    def _reload_database(self) -> None:
        config, name = self._topology.config.current, self._database.shard
        if name in config.weights:
            try:
                self._database = Database.of(config, name)
            except Refused as refusal:
                self._report_problem(str(refusal))

    def _report_problem(self, problem: str) -> None:
        if problem and problem != self.service.problem:
            log.warning("%s", problem)
        self.service.problem = problem
        self.service.announce()

    async def _stand_by_and_lead(self, connection: Connection) -> None:
        database, topology = self._database, self._topology
        while not (cluster_id := await join(connection, database, topology)):
            self._report_problem(
                "The cluster is not founded: run `shardq init`, or start its other shards."
            )
            await asyncio.sleep(_RETRY_SECONDS)
        if self.service.cluster_id not in ("", cluster_id):
            raise Refused(f"The database of shard {database.shard} is now another cluster's.")
        self.service.cluster_id = cluster_id
        topology.belong_to(cluster_id)
        self._report_problem("")
        await win_lock(connection, database)
        # The schema may have been upgraded while we stood by.
        await schema.read_membership(connection, database)
        await schema.migrate(connection)
        while not self._stopping:
            try:
                await self._lead(connection)
            except psycopg.Error:
                raise
            except Exception as error:
                # We keep the lock: a standby would only meet the same fault.
                if not isinstance(error, TurnFailed):
                    self._faults.note(error, "the term")
                    await asyncio.sleep(_RETRY_SECONDS)
                self.service.announce()
                await connection.rollback()

    async def _lead(self, connection: Connection) -> None:
        database = self._database
        number = await lock.begin_term(connection)
        leader = await Leader.recover(connection, database.shard, self._clock, faults=self._faults)
        async with new_readers(database, number) as readers:
            term = Term(number, leader, ShardClient(self._topology), readers)
            self.problems.report("fsync", " ".join(await lock.durability_problems(connection)))
            log.info("Serving %d slots in term %d", sum(leader.shard.slots.owned), number)
            self._term_over.clear()
            self._term = term
            self.service.serve(term)
            try:
                with self.metrics.during(term, readers):
                    await term.run()
            finally:
                self._term = None
                self.service.serve(None)
                if self._stopping:
                    await connection.close()
                self._term_over.set()


async def serve(
    config_path: Path,
    shard: str,
    address: str | None,
    http_address: str | None,
    stop: asyncio.Event,
) -> None:
    config = ConfigWatcher(config_path)
    address = address or config.current.shard(shard).nodes[0]
    if is_beyond_loopback(address) and not config.credentials.node_secrets:
        refuse_unless_allowed(config.current, address, "Set access.node_secrets")
    async with Tasks() as tasks:
        node = Node(shard, Topology(config, tasks, router=False))
        server = await accept(address, config, node.service.serve_link)
        log.info("Listening on %s", address)
        try:
            tasks.start("config", config.run())
            tasks.start("push metrics", node.metrics.reporter.push())
            if http_address:
                # Imported late, so that a broker without the address starts sooner.
                from shardq_broker.process.http import start_http

                start_http(http_address, node.metrics, node.service, tasks, config)
            tasks.start("node", node.run())
            await tasks.until(stop)
            await node.drain()
        finally:
            server.close()
            await node.service.close()
