"""What every participant did and saw, as lines of JSON. Times are microseconds since 1970."""

import json
import os
import time
from collections import defaultdict
from functools import cached_property
from itertools import count
from math import inf

from shardq_cluster.format.identity import slot_for

SECOND = 1_000_000
# No fault holds a call up for longer.
_LATEST_ARRIVAL = 30 * SECOND


def now():
    return time.time_ns() // 1000


class Recorder:
    """One process's file. A call is written before it is made, so one whose caller is killed is
    still known as possibly applied."""

    def __init__(self, folder):
        self.folder = folder
        path = folder / f"{now()}-{os.getpid()}.jsonl"
        self._file = path.open("ab", buffering=0)
        self._numbers = count()

    def begin(self, kind, items):
        start = now()
        events = [{"n": next(self._numbers), "kind": kind, "start": start, **it} for it in items]
        self._write(events)
        return [event["n"] for event in events]

    def end(self, numbers, results):
        end = now()
        pairs = zip(numbers, results, strict=True)
        self._write([{"n": number, "end": end, **result} for number, result in pairs])

    def note(self, kind, **facts):
        self.begin(kind, [facts])

    def close(self):
        self._file.close()

    def _write(self, events):
        self._file.write("".join(json.dumps(event) + "\n" for event in events).encode())


class Event(dict):
    """A fact that was not recorded, such as the `outcome` of an unanswered call, is None."""

    __getattr__ = dict.get

    @property
    def identity(self):
        return self["queue"], self.get("group", ""), self["key"]


class History:
    def __init__(self, events):
        self._by_kind = grouped(sorted(map(Event, events), key=lambda e: e.start), "kind")
        restores = self.of("restore")
        # The identities whose rows a restore removed, and those whose rows it changed in any way.
        self.erased = {tuple(names) for restore in restores for names in restore.erased}
        self.changed_back = {tuple(names) for restore in restores for names in restore.changed}
        if restores:
            self._rewind(restores)

    def _rewind(self, restores):
        """A restore may undo what its shard did since the dump, and nothing else.

        Such calls and deliveries become `rewound`, and the calls lose their outcome.
        """
        leases = {delivery.token: delivery for delivery in self.of("delivery")}
        spans = [(restore.dumped, restore.stopped, set(restore.slots)) for restore in restores]
        for event in (event for events in self._by_kind.values() for event in events):
            subject = leases.get(event.token, event)
            if not (name := subject.group or subject.resource or subject.key):
                continue
            for dumped, stopped, slots in spans:
                began = event.granted or event.start
                if began > stopped or slot_for(name) not in slots:
                    continue
                if event.kind == "delivery":
                    # Its lease is forgotten with the rest, or is open again after it had ended.
                    event.setdefault("certain_until", stopped if event.start > dumped else dumped)
                    if event.start > dumped:
                        event["rewound"] = True
                elif (
                    event.end or event.start + _LATEST_ARRIVAL
                ) > dumped and event.kind != "waiting":
                    event.update(rewound=True, outcome=None, end=None)

    @staticmethod
    def read(folder):
        calls = defaultdict(dict)
        for path in folder.glob("*.jsonl"):
            # A killed writer may leave half a line, for a call that it then never made.
            for line in path.read_text().split("\n")[:-1]:
                facts = json.loads(line)
                calls[path, facts["n"]].update(facts)
        return History(calls.values())

    def of(self, kind, **wanted):
        """The events of a kind that have these facts, in the order in which they began."""
        events = self._by_kind[kind]
        return [e for e in events if all(e.get(name) == value for name, value in wanted.items())]

    @cached_property
    def enqueues(self):
        return grouped(self.of("enqueue"), "identity")

    @cached_property
    def deliveries(self):
        return grouped(sorted(self.of("delivery"), key=lambda e: e.granted), "identity")

    @cached_property
    def settlements(self):
        return grouped(self.of("settle"), "token")

    @cached_property
    def stored(self):
        """Each task as it was listed after the run."""
        return {task.identity: task for task in self.of("stored")}

    @cached_property
    def upgraded(self):
        """From this instant, no broker of the release has served."""
        return min((note.start for note in self.of("upgraded")), default=inf)

    def may_have_met_the_release(self, call):
        """Whether a router or a broker of the release was running at some time during the call."""
        versions = [note for note in self.of("version") if note.start < call.end]
        at_start = {note.router: note for note in versions if note.start < call.start}
        meanwhile = [note for note in versions if note.start >= call.start]
        has_old_router = any(note.released for note in [*at_start.values(), *meanwhile])
        return has_old_router or (bool(versions) and call.start < self.upgraded)

    def count_completions(self, since, until=inf):
        completions = self.of("settle", action="complete", outcome="APPLIED")
        return sum(since <= complete.start <= until for complete in completions)

    def applied(self, delivery, *actions):
        settlements = self.settlements[delivery.token]
        return [e for e in settlements if e.outcome == "APPLIED" and e.action in actions]

    def held_until(self, delivery):
        """The last instant at which the lease was certainly still valid."""
        return min(self._held_until(delivery), delivery.certain_until or inf)

    def _held_until(self, delivery):
        settlements = self.settlements[delivery.token]
        ending = [e for e in settlements if e.action != "extend"]
        if any(e.outcome == "APPLIED" for e in ending):
            return ending[0].start
        extended = [e.start + e.lease for e in self.applied(delivery, "extend")]
        return min([max([delivery.expires, *extended]), *(e.start for e in ending)])


def grouped(events, fact):
    groups = defaultdict(list)
    for event in events:
        groups[getattr(event, fact)].append(event)
    return groups
