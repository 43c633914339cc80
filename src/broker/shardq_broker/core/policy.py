"""A queue's settings, in the units that the rules use."""

from dataclasses import dataclass, replace
from math import ceil
from random import Random

from shardq.limits import REMEMBERED_SECONDS
from shardq.v1.admin_service_pb2 import Queue
from shardq_broker.core.rows import DEAD, NEVER
from shardq_cluster.format.identity import INTERNAL
from shardq_cluster.format.records import ANSWERS, CHAINS, LEDGERS, LOGOUTS, OPERATIONS
from shardq_cluster.format.times import SECOND, micros
from shardq_cluster.values.queue_settings import with_defaults

# A permit is free again a little late, so that network jitter cannot exceed the rate limit.
_PERIOD_MARGIN = 1.02


@dataclass(frozen=True, slots=True)
class BreakerPolicy:
    failure_ratio: float
    min_attempts: int
    window: int
    open_for: int
    ramp: int


@dataclass(frozen=True, slots=True)
class Policy:
    max_attempts: int
    min_backoff: int
    max_backoff: int
    lease: int
    retention: int
    dead_retention: int
    paused: bool
    # None: only behind a death that nobody chose.
    hold_group_on_dead: bool | None
    demote_after_attempts: int
    demote_after_lateness: int
    demoted_share: float
    # The rate limit, as so many permits that are each good once in a period.
    permits: int
    period: int
    burst: int
    max_leased: int
    max_pending: int
    max_payload: int
    breaker: BreakerPolicy | None
    # Each pattern's literal parts, between its stars.
    topics: tuple[tuple[str, ...], ...]
    idle_expiry: int
    # The queue for notices of deaths, or empty.
    on_dead: str
    # The stored settings could not be used, so these stand in for them.
    unreadable: bool = False

    @staticmethod
    def of(chosen: Queue) -> "Policy":
        queue = with_defaults(chosen)
        keeps_dead = not queue.HasField("dead_retention")
        holds_by_choice = queue.HasField("hold_group_on_dead")
        rate, breaker = queue.rate_limit, queue.breaker
        lengths = micros(breaker.window), micros(breaker.open_for), micros(breaker.ramp)
        breaker_policy = BreakerPolicy(breaker.failure_ratio, breaker.min_attempts, *lengths)
        return Policy(
            max_attempts=queue.max_attempts,
            min_backoff=micros(queue.min_backoff),
            max_backoff=micros(queue.max_backoff),
            lease=micros(queue.lease),
            retention=micros(queue.retention),
            dead_retention=NEVER if keeps_dead else micros(queue.dead_retention),
            paused=queue.paused,
            hold_group_on_dead=queue.hold_group_on_dead if holds_by_choice else None,
            demote_after_attempts=queue.demote_after_attempts,
            demote_after_lateness=micros(queue.demote_after_lateness),
            demoted_share=queue.demoted_share,
            permits=ceil(rate),
            period=int((ceil(rate) / rate if rate else 1) * SECOND * _PERIOD_MARGIN),
            burst=queue.burst if rate else 0,
            max_leased=queue.max_leased,
            max_pending=queue.max_pending,
            max_payload=queue.max_payload,
            breaker=breaker_policy if queue.HasField("breaker") else None,
            idle_expiry=micros(queue.idle_expiry),
            on_dead=queue.on_dead,
            topics=tuple(tuple(pattern.split("*")) for pattern in queue.topics),
        )

    @property
    def limits_leases(self) -> bool:
        return bool(self.max_leased or self.breaker)

    @property
    def limits_rate(self) -> bool:
        return bool(self.permits or self.breaker)

    @property
    def limited(self) -> bool:
        return bool(self.max_leased or self.permits or self.max_pending or self.breaker)

    def retention_in(self, lane: int) -> int:
        return self.dead_retention if lane == DEAD else self.retention

    def backoff(self, failures: int, random: Random) -> int:
        ceiling = min(self.min_backoff << min(max(failures - 1, 0), 64), self.max_backoff)
        return ceiling - int(ceiling * random.random() / 2)


DEFAULT_POLICY = Policy.of(Queue())
_FOR_RECORDS = replace(
    DEFAULT_POLICY,
    max_attempts=0,
    max_backoff=SECOND,
    lease=15 * SECOND,
    retention=0,
    hold_group_on_dead=False,
    demote_after_attempts=0,
)
_FOR_KEPT_RECORDS = replace(_FOR_RECORDS, retention=7 * 86_400 * SECOND, hold_group_on_dead=True)


def initial_policy(queue: str) -> Policy:
    if queue in (LEDGERS, LOGOUTS):
        # An idle tenant's ledger, and a logout, are deleted by expiring.
        return replace(_FOR_RECORDS, dead_retention=0)
    if queue == ANSWERS:
        return replace(_FOR_RECORDS, retention=REMEMBERED_SECONDS * SECOND)
    if queue in (CHAINS, OPERATIONS):
        return _FOR_KEPT_RECORDS
    return _FOR_RECORDS if queue.startswith(INTERNAL) else DEFAULT_POLICY
