"""One cell's queues, and what its handlers have seen."""

import json
from collections import defaultdict
from datetime import timedelta
from functools import partial

import grpc

# The states in which an action can meet its subject.
WAITING, RUNNING, DEAD, EXHAUSTED = STATES = "waiting", "running", "dead", "exhausted"
# On the test clock, after the action. All of it is within the default retention.
EXPIRY, AT_ONCE, DELAY, LATER = (timedelta(minutes=n) for n in (10, 12, 25, 30))
# These wait for others. How often they wake meanwhile is not promised.
WAKING = "flow", "outer", "parent"
SIGNAL = b'"hello"'
PADDING = "x" * (4 << 20)
_REFUSALS = {
    "FAILED_PRECONDITION": "refused",
    "INVALID_ARGUMENT": "refused",
    "NOT_FOUND": "not found",
}


def payload_of(message):
    """The broker writes a notice's, so that is given in the form of the others."""
    payload = json.loads(message.payload)
    is_whole = payload.pop("padding", PADDING) == PADDING
    assert is_whole
    if "reason" in payload:
        return {"cell": payload["queue"].partition(".")[0], "role": "task", "mark": ""}
    return payload


def _attempt(call):
    try:
        return "", call()
    except grpc.RpcError as error:
        return _REFUSALS.get(error.code().name, f"{error.code().name} {error.details()}"), None


def _gist(answer):
    """A chain, an operation and a duplicate are shown as they now are."""
    if hasattr(answer, "steps") or hasattr(answer, "matched"):
        return [answer.id]
    names = ["outcome"] if hasattr(answer, "outcome") else ["id", "state", "due_time"]
    return [getattr(answer, name, None) for name in names]


class Cell:
    def __init__(self, name, kind, action, client, api, now):
        self.name, self.kind, self.action = name, kind, action
        self.client, self.api = client, api
        self.tenant = action.tenant or kind.tenant
        self.acted = self.has_waited = False
        self.refusal = ""
        # The task that the action meets.
        self.subject = None
        # A delivery whose handler has run, with the settlement that is not yet sent.
        self.held = None
        # The items of output of all its runs.
        self.emitted = []
        self._expire_time = now + EXPIRY if action.expires else None
        self._subject_deliveries = 0
        self._ids = defaultdict(list)
        self._runs = []
        self._calls = []

    def queue(self, role):
        """Only `other`, and what is behind it in its group, share the subject's queue."""
        role = {"next": "flow" if self.kind.has_groups else "task", "then": "charge"}.get(
            role, role
        )
        if role in (self.kind.subject, "other"):
            return f"{self.name}.subject"
        return f"{self.name}.{role if role in ('flow', 'outer') else 'rest'}"

    @property
    def queues(self):
        return {self.queue(role) for role in (self.kind.subject, *self.kind.others)}

    def payload(self, role, mark=""):
        payload = {"cell": self.name, "role": role, "mark": mark}
        return {**payload, "padding": PADDING} if self.kind.is_large else payload

    @property
    def is_failing(self):
        return self.action.meets in (DEAD, EXHAUSTED) and not self.acted

    @property
    def max_attempts(self):
        return 1 if self.action.meets == EXHAUSTED else None

    @property
    def delay(self):
        return DELAY if self.action.meets == WAITING else timedelta(0)

    def expiry(self, role):
        return self._expire_time if role == self.kind.subject else None

    def is_midway(self, message):
        """Counts a delivery. True for the one in which the subject counts as running."""
        if self.acted or payload_of(message)["role"] != self.kind.subject:
            return False
        self._subject_deliveries += 1
        return self._subject_deliveries == self.kind.midway

    def begin_action(self, stored):
        self.acted = True
        self._runs.clear()
        self._ids = defaultdict(list, {payload_of(task)["role"]: [task.id] for task in stored})
        [self.subject] = [task for task in stored if payload_of(task)["role"] == self.kind.subject]

    def send(self, method, *arguments, **fields):
        """Makes a call with a request id of its own. None if it is refused."""
        call = partial(method, *arguments, request_id=f"{self.name} {len(self._calls)}", **fields)
        refusal, answer = _attempt(call)
        self.refusal = self.refusal or refusal
        # A refusal that is owed to a lease is not meant to last.
        if not (refusal and self.held):
            self._calls.append((call, refusal, _gist(answer)))
        return answer

    def repeat_calls(self):
        for call, refusal, gist in reversed(self._calls):
            refused, answer = _attempt(call)
            if (refused, _gist(answer)) != (refusal, gist):
                self.refusal += f", but its repeat gets {refused or _gist(answer)}"

    def note_run(self, message):
        payload = payload_of(message)
        role, ids = payload["role"], self._ids[payload["role"]]
        if message.id not in ids:
            ids.append(message.id)
        run = role + "'" * ids.index(message.id) + payload["mark"]
        if role not in WAKING:
            run += "!" * (message.signal.data == SIGNAL)
        elif run in self._runs:
            self._runs.remove(run)
        self._runs.append(run)

    def take_runs(self):
        runs, self._runs = self._runs, []
        return " ".join(runs)
