"""What a shard knows about one queue."""

from collections import defaultdict
from dataclasses import dataclass, replace

from shardq.v1.admin_service_pb2 import Queue
from shardq_broker.core.policy import DEFAULT_POLICY, Policy, initial_policy
from shardq_broker.core.rows import DEMOTED, END, NEVER, WAITING, Row
from shardq_broker.core.shares.allowance import Allowance
from shardq_broker.core.shares.attempts import AttemptsByTenant
from shardq_broker.core.shares.rotation import Rotation
from shardq_broker.core.shares.tenants import TenantTable
from shardq_broker.core.windows import HORIZON, Budget, Window
from shardq_cluster.v1.link_pb2 import TenantAttempts
from shardq_cluster.v1.records_pb2 import BREAKER_PHASE_PROBING, QueueSettings


@dataclass(slots=True)
class Totals:
    """Since this term began."""

    enqueued: int = 0
    delivered: int = 0
    completed: int = 0
    failed: int = 0
    died: int = 0


class QueueState:
    def __init__(self, name: str, budget: Budget) -> None:
        self.name = name
        # False while it is only consumed from, which leaves no trace in Postgres.
        self.stored = False
        self.settings = QueueSettings(queue=Queue(name=name))
        self.policy = initial_policy(name)
        self.limits = Allowance(self.policy)
        self.totals = Totals()
        # Rows by lane, leased ones included.
        self.counts: defaultdict[int, int] = defaultdict(int)
        self.leased = 0
        self._most_pending = 0
        # For each finished lane, a position that no row comes before.
        self.swept_to: dict[int, int] = {}
        # Only a queue that has consumers keeps windows.
        self.wanted = False
        self.windows: dict[int, Window] = {}
        # With demotion by lateness: a second window on each lane, over the rows not yet late.
        self.fresh: dict[int, Window] = {}
        self._budget = budget
        self._tenants: TenantTable | None = None
        self._attempts: AttemptsByTenant | None = None
        # Only while it is wanted, and from the first task that has a tenant.
        self.rotation: Rotation | None = None

    @property
    def tenants(self) -> TenantTable:
        """Made on first use, so that queues without tenants cost less."""
        if self._tenants is None:
            self._tenants = TenantTable(self.name, self.settings.queue.per_tenant, self.leased)
        return self._tenants

    @property
    def has_tenants(self) -> bool:
        return self._tenants is not None

    def shared_rotation(self, now: int) -> Rotation | None:
        """Brought up to date. None while no task that can be delivered has a tenant."""
        lanes = [lane for lane, count in self.counts.items() if lane < 0 and count]
        if not lanes:
            return None
        rotation = self._open_rotation()
        rotation.refresh(lanes, self.sources(now), now)
        return rotation

    def _open_rotation(self) -> Rotation:
        if self.rotation is None:
            lateness = self.policy.demote_after_lateness
            self.rotation = Rotation(self.name, self.tenants, lateness, self._budget)
        return self.rotation

    def all_windows(self) -> list[Window]:
        of_tenants = self.rotation.windows() if self.rotation else ()
        return [*self.windows.values(), *self.fresh.values(), *of_tenants]

    def configure(self, settings: QueueSettings) -> None:
        self.settings = QueueSettings()
        self.settings.CopyFrom(settings)
        if settings.deleted:
            self.settings.deleted_at_version = settings.version
        self.policy = Policy.of(settings.queue)
        self.limits.configure(self.policy)
        self._attempts = None
        if self._tenants:
            self._tenants.set_default(settings.queue.per_tenant)
        self.forget_windows()

    def fall_back(self) -> None:
        """For unusable settings: deliver and delete nothing until others replace them."""
        self.policy = replace(DEFAULT_POLICY, paused=True, retention=NEVER, unreadable=True)

    def open_leases(self, rows: list[Row]) -> None:
        if self._tenants or any(row.tenant for row in rows):
            self.tenants.open_leases(rows)
        self.leased += len(rows)

    def end_leases(self, rows: list[Row]) -> None:
        if self._tenants:
            self._tenants.end_leases(rows)
        self.leased -= len(rows)

    def note_successes(self, rows: list[Row]) -> None:
        self.totals.completed += len(rows)
        self.limits.succeeded += len(rows)
        if self._tenants:
            self._tenants.note_successes(rows)
            if self.policy.breaker:
                self._attempts_by_tenant().succeeded.update([row.tenant for row in rows])

    def note_failure(self, tenant: bytes, *, is_probe: bool) -> None:
        """For the breakers, so not for a permanent failure."""
        if tenant:
            self.tenants.note_failure(tenant)
            if is_probe and self.limits.breaker != BREAKER_PHASE_PROBING:
                # It was the tenant's own probe, which says nothing about the others.
                return
            if self.policy.breaker:
                self._attempts_by_tenant().failed[tenant] += 1
        self.limits.failed += 1

    def take_attempts(self) -> list[TenantAttempts]:
        attempts, self._attempts = self._attempts, None
        return attempts.largest() if attempts else []

    def _attempts_by_tenant(self) -> AttemptsByTenant:
        self._attempts = self._attempts or AttemptsByTenant()
        return self._attempts

    def pending(self) -> int:
        return sum([count for lane, count in self.counts.items() if lane <= WAITING]) - self.leased

    def note_depth(self) -> None:
        self._most_pending = max(self._most_pending, self.pending())

    def surge(self) -> int:
        """How many more tasks have been pending, since `take_surge`, than are now."""
        return max(self._most_pending - self.pending(), 0)

    def take_surge(self) -> int:
        surge, self._most_pending = self.surge(), self.pending()
        return surge

    def live_lanes(self) -> list[int]:
        """The lanes that have pending or leased tasks."""
        return [lane for lane, count in self.counts.items() if count and lane <= WAITING]

    def is_unused(self) -> bool:
        """Whether nothing is lost if it is dropped from memory."""
        exists = self.stored and not self.settings.deleted
        if self._tenants and (self._tenants.overrides or self._tenants.accounts):
            return False
        return not (exists or self.wanted or any(self.counts.values()))

    def forget_windows(self) -> None:
        for window in self.all_windows():
            window.cut(0)
        self.rotation = None
        if self._tenants:
            self._tenants.forget_blocked()
        self.windows.clear()
        self.fresh.clear()

    def enter(self, rows: list[Row], now: int) -> None:
        """Add one row, or a bulk of new rows, to the windows. Call before counting them."""
        lane = rows[0].lane
        if lane < 0:
            self._open_rotation().enter(rows, now, is_lane_empty=not self.counts[lane])
            return
        if lane not in self.windows:
            self._open(lane)
        self.windows[lane].add(rows, now + HORIZON)
        if lane in self.fresh:
            self.fresh[lane].add(rows, now + HORIZON)

    def leave(self, row: Row, now: int) -> None:
        lane = row.lane
        if lane < 0 and self.rotation:
            self.rotation.leave(row, now)
        if lane in self.windows:
            self.windows[lane].remove(row)
            if lane in self.fresh:
                self.fresh[lane].remove(row)

    def sources(self, now: int) -> list[tuple[int, Window, int]]:
        """For tasks without a tenant: each rank, its window, and the last time that it covers."""
        found = []
        for lane, count in self.counts.items():
            if not 0 <= lane < WAITING or not count:
                continue
            if lane not in self.windows:
                self._open(lane)
            if lane in self.fresh:
                late = now - self.policy.demote_after_lateness
                self.fresh[lane].start_at(late + 1)
                found += [(lane, self.fresh[lane], now), (lane + DEMOTED, self.windows[lane], late)]
            else:
                found.append((lane, self.windows[lane], now))
        return found

    def _open(self, lane: int) -> None:
        # An empty lane is known in full without a read.
        watermark = 0 if self.counts[lane] else END
        self.windows[lane] = Window(self.name, lane, watermark, self._budget)
        if self.policy.demote_after_lateness and lane < DEMOTED:
            self.fresh[lane] = Window(self.name, lane, watermark, self._budget)
