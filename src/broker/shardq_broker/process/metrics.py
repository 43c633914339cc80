"""Gathers a broker's metrics, whether it serves or stands by."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardq_broker.core.slots import Phase
from shardq_broker.metrics import events, output
from shardq_broker.metrics.queues import QueueMetrics
from shardq_broker.process.stats_poller import StatsPoller
from shardq_broker.process.term import Term
from shardq_broker.store.listings import Readers
from shardq_broker.store.statistics import PostgresStats
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.link.topology import Topology
from shardq_cluster.telemetry.instruments import Counter, Gauge, Sample
from shardq_cluster.telemetry.reporter import Reporter, samples_of_any_node

SERVING = Gauge("shardq.broker.serving", "", "1 while this node serves its shard.")
TERMS = Counter("shardq.broker.terms", "{term}", "Times that this node has begun to serve.")
PROBLEMS = Gauge("shardq.broker.problems", "{problem}", "Problems that the cluster's status names.")
PROBLEM = Gauge("shardq.broker.problem", "", "1 while this node has a problem of the kind.", "kind")
INBOX = Gauge("shardq.broker.inbox", "{command}", "Commands that wait for a turn.")
WINDOWS = Gauge("shardq.broker.windows", "By", "Memory held by the due-time index.")
MOVING = Gauge("shardq.slots.moving", "{slot}", "Slots in each phase of a move.", "phase")
SNAPSHOT_AGE = Gauge(
    "shardq.postgres.oldest_snapshot_age", "s", "Age of the oldest snapshot that holds vacuum back."
)
SNAPSHOT_LAG = Gauge(
    "shardq.postgres.oldest_snapshot_transactions",
    "{transaction}",
    "Transactions since the oldest snapshot, those of replicas included.",
)
TABLE_SIZE = Gauge("shardq.postgres.table_size", "By", "The table of tasks, with its indexes.")


class BrokerMetrics:
    def __init__(
        self, shard: str, topology: Topology, problems: Callable[[], dict[str, str]]
    ) -> None:
        self._topology = topology
        self._problems = problems
        self.reporter = Reporter("broker", topology.config, self.read, shard=shard)
        self.term: Term | None = None
        self._poller: StatsPoller | None = None
        self._queues = QueueMetrics()

    @contextmanager
    def during(self, term: Term, readers: Readers) -> Iterator[None]:
        poller = StatsPoller(term.leader, ShardClient(self._topology), readers)
        self.term, self._poller = term, poller
        TERMS.add(1)
        try:
            yield
        finally:
            self.term = self._poller = None
            poller.close()
            self._queues.catch_up(term.leader.shard.queues)
            self._queues.end_term()

    async def read(self) -> list[Sample]:
        polled = await self._poller.latest() if self._poller else None
        samples = [SERVING.sample(int(self.term is not None))]
        kinds = self._problems()
        samples += [PROBLEMS.sample(len(kinds)), *(PROBLEM.sample(1, kind) for kind in kinds)]
        if self.term:
            self._queues.catch_up(self.term.leader.shard.queues)
            samples += _of_term(self.term)
            if polled:
                samples += [*self._queues.depths(polled.queues), *_of_postgres(polled.postgres)]
        samples += self._queues.rates()
        counters = TERMS, events.MOVED_SLOTS, events.NOTICES, *output.COUNTERS
        for kept in *counters, events.TURN_PHASES, events.LATENESS, events.ATTEMPTS:
            samples += kept.samples()
        return [*samples, *samples_of_any_node(self._topology)]


def _of_term(term: Term) -> Iterator[Sample]:
    shard = term.leader.shard
    yield INBOX.sample(len(term.leader.inbox))
    yield WINDOWS.sample(shard.budget.used)
    for phase in Phase:
        if phase != Phase.SETTLED:
            yield MOVING.sample(len(shard.slots.in_phase(phase)), phase.value)


def _of_postgres(stats: PostgresStats) -> Iterator[Sample]:
    if stats.snapshot:
        yield SNAPSHOT_AGE.sample(stats.snapshot.seconds)
        yield SNAPSHOT_LAG.sample(stats.snapshot.transactions)
    if stats.table_bytes is not None:
        yield TABLE_SIZE.sample(stats.table_bytes)
