"""One shard's memory, and `transition`, through which rows change.

Only the `bulk` modules of enqueue and settle change rows in another way.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from random import Random

from shardq.limits import OLDEST_LEVEL
from shardq_broker.core.hooks import Hooks, States
from shardq_broker.core.identity_filter import IdentityFilter
from shardq_broker.core.leases import Lease, Leases
from shardq_broker.core.parked import ParkedRows
from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import (
    DONE,
    FOLLOWED,
    HAS_SUCCESSOR,
    ID_BITS,
    KEPT,
    SLOT_BITS,
    WAITING,
    Row,
)
from shardq_broker.core.slots import SlotTable
from shardq_broker.core.windows import Budget
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.format.records import settings_name
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.records_pb2 import QueueSettings

WINDOW_BYTES = 64 << 20
GRACE = 10 * SECOND


@dataclass(slots=True)
class WorkingSet:
    """What the present turn has read and changed."""

    # None: known to be absent. An identity that is not a key here has not been loaded.
    rows: dict[bytes, Row | None] = field(default_factory=dict)
    # The changed rows, as they are in Postgres.
    stored: dict[bytes, Row | None] = field(default_factory=dict)
    # Groups that may need another head.
    groups: set[bytes] = field(default_factory=set)
    # Queues whose counts must be journalled. Their hints are sent again too.
    counts_dirty: set[QueueState] = field(default_factory=set)
    # Queues whose hints must be sent again.
    hints_dirty: set[QueueState] = field(default_factory=set)
    # Queues whose settings must be written.
    settings_dirty: set[QueueState] = field(default_factory=set)
    # Tenants' overrides that must be written, and those that must be deleted, by name.
    overrides: dict[str, QueueSettings] = field(default_factory=dict)
    void_overrides: set[str] = field(default_factory=set)
    # Leases that were granted or renewed.
    leases: list[Lease] = field(default_factory=list)
    ended_nonces: list[bytes] = field(default_factory=list)
    ended_watches: list[tuple[list[bytes], bytes]] = field(default_factory=list)
    # What features have noted and must follow up before the turn ends.
    notes: States = field(default_factory=States)
    # The follow-ups that have been put into bundles.
    bundled: int = 0
    # The journal's older entries must go, since they name erased tasks.
    wants_snapshot: bool = False
    # How awaited tasks ended; None if they were deleted.
    awaited: dict[bytes, Row | None] = field(default_factory=dict)


class Shard:
    """Only a cache of what is committed: after a failed turn it is thrown away."""

    def __init__(self, slots: SlotTable, random: Random, window_bytes: int = WINDOW_BYTES) -> None:
        self.slots = slots
        self.random = random
        self.now = 0
        self.work = WorkingSet()
        self.hooks: Sequence[Hooks] = ()
        # What features keep for as long as the term lasts.
        self.states = States()
        self.queues: dict[str, QueueState] = {}
        # The version of each deleted queue's settings, so that older ones cannot bring it back.
        self.deleted_queues: dict[str, int] = {}
        self.leases = Leases()
        self.identities = IdentityFilter()
        self.parked = ParkedRows()
        self.budget = Budget(window_bytes)
        self.last_serial = 0
        # Rises with every change to rows, leases or settings.
        self.changes = 0
        # The level that every shard is known to have reached.
        self.cluster_level = OLDEST_LEVEL
        # This database may be a restored one until peers have confirmed our slots. The rows made
        # meanwhile are those from this serial on; 0 once the slots are confirmed.
        self.unverified_from = 0
        self.storage_id = self.verified_storage_id = 0
        self.first_serial_of_term = 0
        # Every parcel of the cluster with a lower id has been applied, so needs no receipt.
        self.forwarded_below = 0
        self.settings_digest = 0
        # Queues that may refuse a task: they have a quota, or are being deleted.
        self.gated_queues: dict[str, QueueState] = {}
        self.awaited: set[bytes] = set()
        # Those for which a Call waits, with these waiters.
        self.called: dict[bytes, set[object]] = {}
        # No alarm is set before this position.
        self.next_alarm = 0
        self.next_sweep = 0
        # The lanes that the sweep has yet to visit, and when it next looks for more.
        self.sweep_backlog: deque[tuple[QueueState, int]] = deque()
        self.next_sweep_search = 0
        # Deliveries and sweeps wait until the settings have been compared with the peers'.
        self.settings_unverified_until = 0

    def queue(self, name: str, *, store: bool = True) -> QueueState:
        """A queue exists from its first use. Consuming alone does not `store` it."""
        queue = self.queues.get(name)
        if queue is None:
            queue = self.queues[name] = QueueState(name, self.budget)
            if version := self.deleted_queues.pop(name, 0):
                queue.settings.version, queue.settings.deleted = version, True
                queue.settings.deleted_at_version, queue.stored = version, True
            self.work.hints_dirty.add(queue)
        if store and not queue.stored:
            queue.stored = True
            self.work.settings_dirty.add(queue)
        return queue

    def drop_if_unused(self, queue: QueueState) -> None:
        """Call after the commit."""
        if queue.is_unused() and self.queues.get(queue.name) is queue:
            del self.queues[queue.name]
            if queue.settings.deleted:
                self.deleted_queues[queue.name] = queue.settings.version

    def configure(self, settings: QueueSettings) -> None:
        if settings.tenant:
            self._override(settings)
            return
        if 0 < settings.version <= self.deleted_queues.get(settings.queue.name, 0):
            return
        queue = self.queue(settings.queue.name)
        if settings.version > queue.settings.version:
            self.changes += 1
            self.settings_digest ^= _digest(queue.settings) ^ _digest(settings)
            queue.configure(settings)
            self._drop_void_overrides(queue)
            self.gated_queues.pop(queue.name, None)
            if queue.policy.max_pending or settings.deleting:
                self.gated_queues[queue.name] = queue
            self.work.settings_dirty.add(queue)
            self.work.hints_dirty.add(queue)

    def _override(self, settings: QueueSettings) -> None:
        name = settings.queue.name
        known = self.queues.get(name)
        deleted_at = (
            known.settings.deleted_at_version if known else self.deleted_queues.get(name, 0)
        )
        if _is_void(settings, deleted_at):
            return
        queue = self.queue(name)
        before = queue.tenants.overrides.get(settings.tenant.encode(), QueueSettings())
        if settings.version > before.version:
            self.changes += 1
            self.settings_digest ^= _digest(before) ^ _digest(settings)
            self.work.overrides[settings_name(settings)] = queue.tenants.override(settings)
            self.work.settings_dirty.add(queue)
            self.work.hints_dirty.add(queue)
            queue.settings.deleted = False

    def _drop_void_overrides(self, queue: QueueState) -> None:
        if not (queue.has_tenants and (deleted_at := queue.settings.deleted_at_version)):
            return
        for tenant, settings in list(queue.tenants.overrides.items()):
            if _is_void(settings, deleted_at):
                queue.tenants.drop_override(tenant)
                self.settings_digest ^= _digest(settings)
                self.work.overrides.pop(settings_name(settings), None)
                self.work.void_overrides.add(settings_name(settings))

    def new_id(self, identity: bytes) -> int:
        self.last_serial += 1
        return self.last_serial << SLOT_BITS | identity[0] << 8 | identity[1]

    def adopt(self, row: Row) -> Row | None:
        """The present version of a row that has just been read."""
        return self.work.rows.setdefault(row.identity, row)

    def retained(self, identity: bytes) -> Row | None:
        """A loaded row, unless its retention is over and it only waits for the sweep."""
        row = self.work.rows[identity]
        return None if row and self.is_past_retention(row) else row

    def is_past_retention(self, row: Row) -> bool:
        # The sweep starts a dead workflow's successor, which no enqueue may overtake.
        return row.lane >= DONE and not row.flags & (KEPT | HAS_SUCCESSOR) and self.has_aged(row)

    def has_aged(self, row: Row) -> bool:
        """Whether a finished row is older than its queue's retention."""
        return row.ready_at + self.queues[row.queue].policy.retention_in(row.lane) <= self.now

    def transition(self, before: Row | None, after: Row | None) -> None:
        """Replace a row. Counts, windows, alarms and groups follow from here alone.

        To end a lease with the change, end it first.
        """
        row = after or before
        assert row
        identity, work = row.identity, self.work
        queue = self.queues.get(row.queue) or self.queue(row.queue)
        self.changes += 1
        work.rows[identity] = after
        work.stored.setdefault(identity, before)
        work.counts_dirty.add(queue)
        if before and queue.wanted:
            queue.leave(before, self.now)
        if after:
            lane = after.lane
            if lease := self.leases.by_identity.get(identity):
                if after.tenant != lease.row.tenant:
                    queue.tenants.leased.update([after.tenant])
                lease.row = after
            elif lane < WAITING:
                if queue.wanted:
                    queue.enter([after], self.now)
            elif lane >= DONE and after.ready_at <= queue.swept_to.get(lane, 0) >> ID_BITS:
                queue.swept_to[lane] = after.ready_at << ID_BITS
            queue.counts[lane] += 1
            if after.alarm_at:
                self.next_alarm = min(self.next_alarm, after.alarm_at << ID_BITS)
            if after.group_length:
                work.groups.add(identity[: after.group_length])
        elif identity in self.awaited:
            work.awaited.setdefault(identity, None)
        if before:
            queue.counts[before.lane] -= 1
            if before.group_length:
                work.groups.add(identity[: before.group_length])
            for hooks in self.hooks if before.flags & FOLLOWED else ():
                hooks.changed(self, before, after)

    def hooks_for(self, row: Row) -> Sequence[Hooks]:
        return self.hooks if row.flags & FOLLOWED else ()

    def is_under_way(self, row: Row) -> bool:
        return any(hooks.is_under_way(row) for hooks in self.hooks_for(row))

    def note_ending(self, row: Row) -> None:
        """Tell waiters. Call before the transition, which may delete the row."""
        if row.identity in self.awaited:
            self.work.awaited.setdefault(row.identity, row)

    def open_leases(self, leases: list[Lease]) -> None:
        """The leases must all be of one queue, and expire at the same time."""
        self.changes += 1
        self.leases.add(leases)
        self.queues[leases[0].row.queue].open_leases([lease.row for lease in leases])
        self.work.leases += leases

    def renew_lease(self, lease: Lease, expires_at: int) -> None:
        self.changes += 1
        self.leases.remove([lease])
        lease.expires_at = expires_at
        self.leases.add([lease])
        self.work.leases.append(lease)

    def end_lease(self, lease: Lease) -> None:
        self.changes += 1
        self.leases.remove([lease])
        self.queues[lease.row.queue].end_leases([lease.row])
        self.work.ended_nonces.append(lease.token[-NONCE_BYTES:])
        if lease.ended_tokens is not None:
            self.work.ended_watches.append((lease.ended_tokens, lease.token))

    def give_grace(self) -> None:
        """After an outage, workers get time to reach us before their leases lapse."""
        for lease in self.leases.expired(self.now + GRACE, len(self.leases.by_identity)):
            self.renew_lease(lease, self.now + GRACE)

    def note_commit(self) -> None:
        """Follow what the turn has written."""
        rows, stored = self.work.rows, self.work.stored
        if stored:
            self.identities.add([it for it, was in stored.items() if not was and rows[it]])
            self.identities.remove([it for it, was in stored.items() if was and not rows[it]])
            self.parked.follow(stored, rows)

    def trim_windows(self) -> None:
        while self.budget.used > self.budget.limit:
            for queue in self.queues.values():
                for window in queue.all_windows():
                    window.cut(len(window.rows) // 2)

    def forget_positions(self) -> None:
        """Call when slots come or go: windows, alarms and sweeps must read from the start."""
        self.next_alarm = self.next_sweep_search = 0
        self.sweep_backlog.clear()
        self.identities.keep_only(self.slots.served)
        self.parked.by_identity.clear()
        for queue in self.queues.values():
            queue.forget_windows()
            queue.swept_to.clear()
            self.work.hints_dirty.add(queue)


def _is_void(overrides: QueueSettings, deleted_at_version: int) -> bool:
    return overrides.version >> 32 < deleted_at_version


def _digest(settings: QueueSettings) -> int:
    """0 for default settings, so that shards agree whether or not they keep a deleted queue."""
    chosen = len(settings.queue.ListFields()) > 1 or settings.tenant_limits.ListFields()
    if not (chosen or settings.deleting):
        return 0
    text = f"{settings_name(settings)} {settings.version}".encode()
    return int.from_bytes(blake2b(text, digest_size=8).digest())
