"""One shard's part in a queue's cluster-wide limits. It uses only what the home has lent it.

The shard reports a `Need`, which also returns what it no longer holds. The home answers with a
`Loan`: what it adds, and the fair share that the shard should come down to.
"""

from dataclasses import dataclass

from shardq.protocol.fair_queue import DEEPEST_DEBT
from shardq_broker.core.policy import Policy
from shardq_broker.core.rows import NEVER
from shardq_broker.core.shares.pacing import Pacer
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import Loan, Need
from shardq_cluster.v1.records_pb2 import BREAKER_PHASE_PROBING, BREAKER_PHASE_UNSPECIFIED, Shares

KINDS = ("leases", "permits", "burst", "pending")

_REPORT_EVERY = SECOND // 10
# An answer that the quota is full is trusted for this long.
_FULL_FOR = SECOND // 10
# After waiting this long for quota, refuse: a shard that is down may hold it for ever.
_DENIED_FOR = 2 * SECOND
_RARER_WHILE_SERVED = 5


@dataclass(slots=True)
class Amounts:
    leases: int = 0
    permits: int = 0
    burst: int = 0
    pending: int = 0

    def as_shares(self) -> Shares:
        return Shares(
            leases=self.leases, permits=self.permits, burst=self.burst, pending=self.pending
        )


_NOTHING = Amounts()


class Allowance:
    def __init__(self, policy: Policy) -> None:
        self.breaker = BREAKER_PHASE_UNSPECIFIED
        # Another shard wants more than it holds.
        self.contested = False
        # Attempts that have ended since the last report.
        self.succeeded = self.failed = 0
        self._policy = policy
        self._pacer = Pacer(policy.period)
        # What the home counts as ours.
        self._held = Amounts()
        # At most what is held. The rest goes back as it comes free.
        self._usable = Amounts()
        # What the home knows: the last need that it answered, with its loan added.
        self._noted = Need(settings_version=-1)
        # The least that the ledger can say, whichever of our reports have arrived.
        self._leases_in_ledger = 0
        self._reported_at = self._heard_at = self._returned_busy_until = 0
        # Part of our fair share is still with other shards.
        self._owed = False
        # Since the last report.
        self._arrivals = self._burst_spent = 0
        # Whether the home last found the quota full, and since when it has had none for us.
        self._full = False
        self._denied_since = 0

    def configure(self, policy: Policy) -> None:
        """Nothing is usable until the home has lent it under the new settings."""
        self._policy, self._usable, self._full = policy, Amounts(), False
        self._pacer.period = policy.period
        self.succeeded = self.failed = 0
        if not policy.breaker:
            self.breaker = BREAKER_PHASE_UNSPECIFIED

    def shift(self, step: int) -> None:
        """The shard's time has taken a step."""
        self._pacer.shift(step)
        self._returned_busy_until += step
        self._reported_at = self._heard_at = self._denied_since = 0

    def room(self, now: int, leased: int) -> tuple[int, int]:
        """How many may be delivered now, and if none, when time alone changes that."""
        usable, pacer = self._usable, self._pacer
        leases = usable.leases - leased if self._policy.limits_leases else NEVER
        if leases <= 0 or not self._policy.limits_rate:
            return max(leases, 0), NEVER
        self._advance(now)
        if by_rate := pacer.room(usable.permits) + max(usable.burst - pacer.burst_used, 0):
            return min(leases, by_rate), NEVER
        return 0, pacer.next_room(usable.permits)

    def spare(self, now: int, leased: int) -> tuple[int, int]:
        """The deliveries that its share of the rate allows now, and those that its leases do."""
        self._advance(now)
        usable, pacer = self._usable, self._pacer
        by_rate = pacer.room(usable.permits) + max(usable.burst - pacer.burst_used, 0)
        return by_rate, usable.leases - leased

    def pace(self) -> float:
        """The time between two deliveries that its permits allow."""
        if self.breaker == BREAKER_PHASE_PROBING:
            # A probe sends its tenant to the back, so that the next one tries another.
            return DEEPEST_DEBT
        policy = self._policy
        return policy.period / max(self._usable.permits, 1) if policy.limits_rate else 0

    def note_deliveries(self, now: int, count: int) -> None:
        if count and self._policy.limits_rate:
            self._advance(now)
            self._pacer.use(count, self._usable.permits)

    def delivered_in_period(self, now: int) -> int:
        """The deliveries that still count against the rate."""
        self._advance(now)
        return self._pacer.permits_used + self._pacer.burst_used

    def admits(self, now: int, pending: int) -> bool | None:
        """Whether the quota has room for another task. None: not known until the home answers."""
        self._arrivals += 1
        if pending < self._usable.pending:
            self._denied_since = 0
            return True
        if now - self._heard_at > _FULL_FOR:
            return None
        self._denied_since = self._denied_since or now
        return False if self._full or now - self._denied_since > _DENIED_FOR else None

    def blocked_by(self, now: int, leased: int, due: int) -> list[str]:
        """The settings that keep some of the due tasks from being delivered."""
        if self.breaker:
            return ["breaker"]
        if self._policy.max_leased and self._usable.leases <= leased:
            return ["max_leased"]
        self._advance(now)
        paced = self._policy.permits and self._pacer.room(self._usable.permits) < due
        return ["rate_limit"] if paced else []

    def lease_moved_away(self) -> None:
        """The lease's share of the limit moved to the new owner with it."""
        self._held.leases = max(self._held.leases - 1, 0)
        self._usable.leases = min(self._usable.leases, self._held.leases)

    def home_knows_of(self, leased: int) -> bool:
        return not self._policy.limits_leases or leased <= self._leases_in_ledger

    def need(
        self, now: int, version: int, leased: int, pending: int, ready: int, *, always: bool = False
    ) -> Need | None:
        """What to tell the home, giving up what is neither used nor usable. None if at rest,
        unless `always`.
        """
        self._advance(now)
        pacer = self._pacer
        is_current = self._noted.settings_version == version
        if is_current and pacer.permits_used == self._usable.permits + 1:
            # A single permit goes back before it is free, so that none of its next period is lost
            # on the way to the shard whose turn it is.
            self._returned_busy_until = max(self._returned_busy_until, pacer.give_up_permit())
        used, wanted = self._demand(leased, pending, ready)
        for kind in KINDS:
            setattr(self._held, kind, max(getattr(used, kind), getattr(self._usable, kind)))
        need = Need(
            settings_version=version,
            held=self._held.as_shares(),
            used=used.as_shares(),
            wanted=wanted.as_shares(),
            succeeded=self.succeeded,
            failed=self.failed,
            burst_spent=self._burst_spent,
        )
        # Permits come free with time alone, and must then be returned.
        satisfied = self._held == used == wanted and not used.permits
        self._leases_in_ledger = min(self._leases_in_ledger, need.held.leases)
        if satisfied and need == self._noted and not always:
            return None
        need.returned_busy_for = max(self._returned_busy_until - now, 0)
        if self._held.permits == used.permits == 1:
            need.only_permit_busy_for = pacer.busy_for()
        return need

    def is_news(self, need: Need) -> bool:
        """Whether the home must hear of this need."""
        noted = self._noted
        return bool(
            need.settings_version != noted.settings_version
            or need.held != noted.held
            or _lacking(need) - _lacking(noted)
            or (self.contested and _lacking(noted) - _lacking(need))
            or need.burst_spent
            # The breaker may have to open.
            or need.failed
        )

    def is_urgent(self, now: int, need: Need) -> bool:
        """As `is_news`, for a home that does not say when there is more to have."""
        return (
            now - self._reported_at >= _REPORT_EVERY
            or self._owed
            # An Enqueue call is waiting.
            or need.wanted.pending > need.held.pending
            or self.is_news(need)
        )

    def has_asked_for_more(self, leased: int) -> bool:
        """Whether the home knows that we lack what holds deliveries back now."""
        by_leases = self._policy.limits_leases and self._usable.leases <= leased
        return ("leases" if by_leases else "permits") in _lacking(self._noted)

    def is_expected(self) -> bool:
        """Whether the home still counts us among those who want something."""
        return bool(self._noted.wanted.ListFields())

    def may_keep_all(self) -> bool:
        return not self.contested and self._held == self._usable != _NOTHING

    def is_over_share(self) -> bool:
        return self._held.leases > self._usable.leases

    def should_ask_again(self, now: int, interval: int) -> bool:
        """For a shard that is held back, although its home has not recalled it.

        Where there is less than one for each shard, asking again is how they take turns. One that
        has something asks more rarely, in case the ledger has moved to a home that lacks its need.
        """
        policy, usable = self._policy, self._usable
        lacks = (policy.max_leased and not usable.leases) or (policy.permits and not usable.permits)
        return now - self._reported_at > interval * (1 if lacks else _RARER_WHILE_SERVED)

    def is_silent_for(self, now: int, length: int) -> bool:
        return now - self._reported_at >= length

    def give_up_spare(self, leased: int) -> None:
        self._usable = Amounts(
            min(self._usable.leases, leased), min(self._usable.permits, self._pacer.permits_used)
        )

    def has_spare(self, now: int, leased: int, *, is_waiting: bool) -> bool:
        """Whether it may hold something that should go back, or holds nothing at all."""
        self._advance(now)
        held, usable, used = self._held, self._usable, self._pacer.permits_used
        if held.leases > max(usable.leases, leased) or held.permits > usable.permits:
            return True
        if is_waiting:
            return held.burst > max(usable.burst, self._pacer.burst_used) or bool(self._burst_spent)
        unused = held.leases > leased or held.permits > used
        return (self.contested and unused) or held.burst > usable.burst or held == _NOTHING

    def note_report(self, now: int) -> None:
        self._reported_at = now
        self._arrivals = self.succeeded = self.failed = self._burst_spent = 0

    def receive(self, now: int, need: Need, loan: Loan) -> None:
        self._advance(now)
        if loan.extra.permits and not self._usable.permits:
            self._pacer.skip_first_wait()
        if loan.extra.permits and loan.extra_busy_for:
            self._pacer.take_busy_permits(loan.extra.permits, loan.extra_busy_for)
        self._leases_in_ledger = need.held.leases + loan.extra.leases
        self._noted = Need(
            settings_version=need.settings_version, used=need.used, wanted=need.wanted
        )
        self._owed = False
        for kind in KINDS:
            extra, fair = getattr(loan.extra, kind), getattr(loan.fair, kind)
            held = getattr(self._held, kind) + extra
            setattr(self._held, kind, held)
            setattr(self._usable, kind, min(held, fair))
            setattr(self._noted.held, kind, getattr(need.held, kind) + extra)
            self._owed |= held < min(fair, getattr(need.wanted, kind))
        if now - self._heard_at > _DENIED_FOR:
            self._denied_since = 0
        self.contested = loan.contested
        self.breaker, self._full, self._heard_at = loan.breaker, loan.full, now

    def _demand(self, leased: int, pending: int, ready: int) -> tuple[Amounts, Amounts]:
        """What is used, and what would be if there were no limit."""
        policy, used, wanted = self._policy, Amounts(), Amounts()
        if policy.limits_leases:
            used.leases, wanted.leases = leased, leased + ready
        if policy.limits_rate:
            used.permits, used.burst = self._pacer.permits_used, self._pacer.burst_used
            wanted.permits = used.permits + ready
            wanted.burst = used.burst + ready if policy.burst else 0
        if policy.max_pending:
            used.pending, wanted.pending = pending, pending + self._arrivals
        return used, wanted

    def _advance(self, now: int) -> None:
        # A permit comes free again; burst is used up, and only a lull restores it.
        if spent := self._pacer.advance(now, self._usable.permits):
            self._burst_spent += spent
            self._held.burst -= spent
            self._usable.burst = max(self._usable.burst - spent, 0)


def _lacking(need: Need) -> set[str]:
    return {kind for kind in KINDS if getattr(need.wanted, kind) > getattr(need.held, kind)}
