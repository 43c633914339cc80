"""The shard's time. It is checked against the wall and monotonic clocks, Postgres and peers."""

import math
from collections.abc import Callable, Sequence
from statistics import median_low

from shardq_cluster.format.times import SECOND

# The wall clock is followed while it stays this close to where the monotonic one expects it.
_DRIFT = SECOND // 4
# Two machines' clocks agree if they are this close.
_SKEW = 2 * SECOND
# After a smaller step back, a schedule does not fire its last ticks again.
LARGE_STEP = 60 * SECOND
_CHECK_EVERY_SECONDS = 0.5
_CONFIRM_STEP_SECONDS = 15
# A machine's wall and monotonic clocks drift together, but by less than _SKEW in this time.
_CONFIRMED_FOR_SECONDS = 3600


class Clock:
    """Ignores a step of the wall clock until Postgres's clock has confirmed it for a while.

    Between the steps that `check` returns, time never goes back.
    """

    def __init__(
        self,
        wall: Callable[[], int],
        monotonic: Callable[[], float],
        peers: Callable[[], Sequence[int]],
    ) -> None:
        """`peers` gives the confirmed times of other brokers."""
        self.monotonic = monotonic
        self.problem = ""
        # What a test cluster has been moved forward by.
        self.offset = 0
        self._wall = wall
        self._peers = peers
        # When our count, the wall clock and Postgres's last agreed.
        self._confirmed_at = -math.inf
        self._stepped_since: float | None = None
        self._checked_at = monotonic()
        # The time is counted from an anchor: the last moment that the wall clock was trusted.
        self._anchor = self._latest = wall()
        self._anchored_at = monotonic()

    def confirm(self, postgres: int) -> bool:
        """Between terms: follow the wall clock, if Postgres's agrees with it."""
        wall, self._checked_at = self._wall(), self.monotonic()
        if clocks_agree := abs(wall - postgres) <= _SKEW:
            self._set(wall)
            self._confirmed_at = self._checked_at
        return clocks_agree

    def confirmed_time(self) -> int:
        """0 unless the time is confirmed. Brokers on one machine cannot vouch for its clock."""
        is_confirmed = self.monotonic() - self._confirmed_at <= _CONFIRMED_FOR_SECONDS
        return self.now() - self.offset if is_confirmed else 0

    def start(self, postgres: int, last_recorded: int) -> None:
        if not self.confirm(postgres):
            self._set(self._likeliest_time(postgres, last_recorded))
        self.check(postgres, self.monotonic())

    def _likeliest_time(self, postgres: int, last_recorded: int) -> int:
        """The two clocks disagree. Believe the best source that is not behind the journal."""
        clocks = sorted([self._wall(), postgres])
        best_first = [ours] if (ours := self.confirmed_time()) else []
        if peers := self._peers():
            theirs = median_low(peers)
            best_first.append(min(clocks, key=lambda clock: abs(clock - theirs)))
        earlier, later = clocks
        return next((it for it in [*best_first, earlier] if it >= last_recorded - _SKEW), later)

    def now(self) -> int:
        """Microseconds since 1970."""
        seconds, wall = self.monotonic(), self._wall()
        now = self._anchor + int((seconds - self._anchored_at) * SECOND)
        if abs(wall - now) <= _DRIFT:
            now, self._anchor, self._anchored_at = wall, wall, seconds
        self._latest = max(self._latest, now)
        return self._latest + self.offset

    def is_check_due(self) -> bool:
        return self.monotonic() - self._checked_at >= _CHECK_EVERY_SECONDS

    def note(self, postgres: int) -> None:
        """Postgres's time as a write gave it. If all is well, that spares a `check` its read."""
        wall = self._wall()
        follows_wall = abs(wall - self.now() + self.offset) <= _DRIFT
        if follows_wall and abs(wall - postgres) <= _SKEW and not self.problem:
            self._confirmed_at = self._checked_at = self.monotonic()

    def check(self, postgres: int, asked_at: float) -> int:
        """Compare with Postgres's clock. Returns the step that the shard's time takes, if any."""
        self._checked_at = self.monotonic()
        if self._checked_at - asked_at > _CHECK_EVERY_SECONDS:
            return 0
        now, wall = self.now() - self.offset, self._wall()
        follows_wall, clocks_agree = abs(wall - now) <= _DRIFT, abs(wall - postgres) <= _SKEW
        self.problem = ""
        if follows_wall and clocks_agree:
            self._confirmed_at = self._checked_at
        if follows_wall or not clocks_agree:
            self._stepped_since = None
        elif self._stepped_since is None:
            self._stepped_since = self._checked_at
        elif self._checked_at - self._stepped_since >= _CONFIRM_STEP_SECONDS:
            self._stepped_since = None
            self._set(wall)
            return wall - now
        if not clocks_agree:
            kept = "this machine's" if follows_wall else "its own count"
            self.problem = (
                f"This machine's clock is {_off_by(wall - postgres)} Postgres's. "
                f"The shard keeps time by {kept}; correct the clock that is wrong."
            )
        elif not follows_wall:
            self.problem = (
                f"The clocks have jumped, and are {_off_by(wall - now)} the shard's time. "
                f"It follows them if they stay so for {_CONFIRM_STEP_SECONDS} s."
            )
        return 0

    def _set(self, now: int) -> None:
        self._anchor = self._latest = now
        self._anchored_at = self.monotonic()


def _off_by(difference: int) -> str:
    return f"{abs(difference) / SECOND:.0f} s {'ahead of' if difference > 0 else 'behind'}"
