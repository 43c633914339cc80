"""The shard's time. It has three witnesses: the wall clock, the monotonic clock and Postgres."""

from collections.abc import Callable

from shardq_cluster.format.times import SECOND

# The wall clock is followed while it stays this close to where the monotonic one expects it.
_DRIFT = SECOND // 4
# Two machines' clocks agree if they are this close.
_SKEW = 2 * SECOND
# After a smaller step back, a schedule does not fire its last ticks again.
LARGE_STEP = 60 * SECOND
_CHECK_EVERY_SECONDS = 0.5
_CONFIRM_STEP_SECONDS = 15


class Clock:
    """Ignores a step of the wall clock until Postgres's clock has confirmed it for a while.

    Between the steps that `check` returns, time never goes back.
    """

    def __init__(self, wall: Callable[[], int], monotonic: Callable[[], float]) -> None:
        self.monotonic = monotonic
        self.problem = ""
        # What a test cluster has been moved forward by.
        self.offset = 0
        self._wall = wall
        self._stepped_since: float | None = None
        self._checked_at = monotonic()
        # The time is counted from an anchor: the last moment that the wall clock was trusted.
        self._anchor = self._latest = wall()
        self._anchored_at = monotonic()

    def start(self, postgres: int, last_recorded: int) -> None:
        """If the two clocks disagree, take the earlier, unless the journal proves it wrong."""
        wall = self._wall()
        earlier, later = sorted([wall, postgres])
        if later - earlier <= _SKEW:
            self._set(wall)
        else:
            self._set(earlier if earlier >= last_recorded - _SKEW else later)
        self.check(postgres, self.monotonic())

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

    def check(self, postgres: int, asked_at: float) -> int:
        """Compare with Postgres's clock. Returns the step that the shard's time takes, if any."""
        self._checked_at = self.monotonic()
        if self._checked_at - asked_at > _CHECK_EVERY_SECONDS:
            return 0
        now, wall = self.now() - self.offset, self._wall()
        follows_wall, clocks_agree = abs(wall - now) <= _DRIFT, abs(wall - postgres) <= _SKEW
        self.problem = ""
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
