"""The API's rules for one queue, as plainly as they can be put: no lanes, windows or journal.

Times are whole seconds. The queue's backoff is 0.
"""

from dataclasses import dataclass, replace

FINISHED = ("DONE", "DEAD", "CANCELLED")


@dataclass
class Run:
    payload: bytes
    due: int
    priority: int
    expiry: int | None
    state: str = "PENDING"
    attempts: int = 0
    successor: "Run | None" = None
    holds_group: bool = False
    backing_off: bool = False
    cancelled: bool = False
    token: str = ""
    # When its lease lapses, its park times out or its retention ends.
    until: int | None = None
    signal: bytes | None = None
    early_signal: bytes | None = None


class Model:
    def __init__(self, now, max_attempts, retention, hold_group_on_dead):
        self.now = now
        self.max_attempts = max_attempts
        self.retention = retention
        self.hold_group_on_dead = hold_group_on_dead
        self.paused = False
        # Both by (group, key).
        self.runs = {}
        self.completed_by = {}

    def enqueue(self, name, mode, new):
        run = self.runs.get(name)
        if run and mode == "KEEP":
            return "DUPLICATE"
        if not run or run.state in FINISHED:
            self.runs[name] = new
            return "CREATED"
        if run.cancelled and not run.successor:
            run.successor = new
            return "CREATED"
        if mode == "ENSURE":
            return "DUPLICATE"
        if run.state != "PENDING" or run.successor:
            if run.successor and mode == "COALESCE":
                new.due = min(new.due, run.successor.due)
            run.successor = new
        elif mode == "COALESCE":
            run.payload = new.payload
            run.due = run.due if run.backing_off else min(run.due, new.due)
        else:
            self.runs[name] = replace(new, holds_group=run.holds_group)
        return "REPLACED"

    def deliverable(self):
        """For each task or group that could deliver now, the names that may come first."""
        choices = {}
        for name, run in self.runs.items():
            group = name[0]
            rivals = [other for (its, _), other in self.runs.items() if group and its == group]
            if any(other.holds_group for other in rivals):
                first = run.holds_group
            else:
                first = all(run.due <= other.due for other in rivals if other.state == "PENDING")
            if first and run.state == "PENDING" and run.due <= self.now and not self.paused:
                choices.setdefault(group or name, set()).add(name)
        return list(choices.values())

    def lease(self, name, token, length):
        run = self.runs[name]
        run.state, run.token, run.until, run.holds_group = "LEASED", token, self.now + length, True

    def settle(self, name, token, action, delay):
        run = self.runs.get(name)
        if not run or run.state != "LEASED" or run.token != token:
            repeated = run and action == "complete" and self.completed_by.get(name) == token
            return "APPLIED" if repeated else "STALE"
        if run.cancelled:
            if action != "extend":
                self._fail(name, self.now)
            return "CANCELLED"
        if action == "extend":
            run.until = self.now + delay + 1
        elif action == "complete":
            run.attempts += 1
            self.completed_by[name] = token
            self._finish(name, "DONE")
        elif action in ("fail", "die"):
            self._fail(name, self.now + delay, permanent=action == "die")
        elif action == "release":
            run.backing_off = False
            self._retry(name, self.now + delay if delay else run.due)
        elif action == "park":
            run.state, run.until, run.backing_off = "PARKED", self.now + delay, False
            run.signal = None
            if run.early_signal is not None:
                self._wake(run, run.early_signal)
        elif not self._succeed(name):
            self._start_over(name, self.now + delay)
        return "APPLIED"

    def reschedule(self, name, delay):
        run = self.runs[name]
        if run.state in ("DEAD", "CANCELLED"):
            if run.expiry and run.expiry <= self.now:
                run.expiry = None
            self._start_over(name, self.now + delay).holds_group = run.holds_group
        elif run.state == "PENDING" and (delay or run.due > self.now):
            run.due, run.backing_off = self.now + delay, False
        return run.state in ("PENDING", "DEAD", "CANCELLED")

    def cancel(self, name):
        run = self.runs[name]
        if run.state not in ("DONE", "CANCELLED"):
            run.successor = run.early_signal = None
            if run.state == "LEASED":
                run.cancelled = True
            else:
                self._finish(name, "CANCELLED")
        return True

    def signal(self, name, data):
        run = self.runs[name]
        if run.state in FINISHED or run.cancelled:
            return False
        if run.state == "PARKED":
            self._wake(run, data)
        else:
            run.early_signal = data
        return True

    def restart(self):
        for run in self.runs.values():
            if run.state == "LEASED":
                run.until = max(run.until, self.now + 10)

    def advance(self, seconds):
        self.now += seconds
        for name in list(self.runs):
            while name in self.runs and self._ring(name):
                pass

    def expired(self, run):
        return run.expiry is not None and run.expiry <= self.now

    def _ring(self, name):
        run = self.runs[name]
        if run.state in ("PENDING", "PARKED") and self.expired(run):
            self._finish(name, "DEAD")
        elif run.state in ("PENDING", "DEAD") or run.until > self.now:
            return False
        elif run.state == "LEASED":
            self._fail(name, run.until)
        elif run.state == "PARKED":
            self._wake(run, b"")
        else:
            self._forget(name)
        return True

    def _fail(self, name, due, permanent=False):
        run = self.runs[name]
        run.attempts += 1
        run.backing_off = True
        if run.cancelled:
            self._finish(name, "CANCELLED")
        elif permanent or run.attempts >= self.max_attempts:
            self._finish(name, "DEAD")
        else:
            self._retry(name, due)

    def _retry(self, name, due):
        run = self.runs[name]
        if self.expired(run):
            self._finish(name, "DEAD")
        elif not self._succeed(name):
            run.state, run.due = "PENDING", due

    def _finish(self, name, state):
        if self._succeed(name):
            return
        run = self.runs[name]
        run.state, run.until, run.cancelled = state, self.now + self.retention, False
        run.holds_group = state == "DEAD" and self.hold_group_on_dead
        if state != "DEAD" and not self.retention:
            self._forget(name)

    def _succeed(self, name):
        if successor := self.runs[name].successor:
            self.runs[name] = replace(successor, due=max(successor.due, self.now))
        return successor

    def _start_over(self, name, due):
        run = self.runs[name]
        self.runs[name] = Run(
            run.payload, due, run.priority, run.expiry, early_signal=run.early_signal
        )
        return self.runs[name]

    def _wake(self, run, data):
        run.state, run.due, run.signal, run.early_signal = "PENDING", self.now, data, None

    def _forget(self, name):
        del self.runs[name]
        self.completed_by.pop(name, None)
