"""One real leader on real Postgres, with a clock that only the test moves."""

import asyncio
import secrets
from itertools import count
from random import Random
from types import SimpleNamespace

from shardq.limits import LEVEL
from shardq.v1 import task_pb2 as pb
from shardq.v1.task_service_pb2 import EnqueueOutcome, SubscribeResponse
from shardq_broker.core.shard import WINDOW_BYTES
from shardq_broker.core.slots import Slot
from shardq_broker.loop.dispatch import dispatch
from shardq_broker.loop.faults import Faults, TurnFailed
from shardq_broker.loop.turn_loop import TurnLoop
from shardq_broker.reports.queues import read_queues
from shardq_broker.store import schema
from shardq_broker.store.identities import page_after
from shardq_broker.store.session import Database, fetch
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.problems import Problems
from shardq_cluster.format.identity import SLOT_COUNT
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.outcomes import AGAIN
from shardq_cluster.link.shard_client import raise_error
from shardq_cluster.v1.link_pb2 import ConnectResponse, ReadQueues
from tests.broker import requests
from tests.broker.requests import QUEUE

START = 1_900_000_000 * SECOND
_MOST_TURNS = 1000
# The topology of a cluster with one shard.
ALONE = SimpleNamespace(
    owners=["a"] * SLOT_COUNT,
    leaders={"a": None},
    level=LEVEL,
    config=SimpleNamespace(current=SimpleNamespace(weights={"a": 1})),
)


def short_name(enum, number):
    """ATTEMPTS_EXHAUSTED for DEAD_REASON_ATTEMPTS_EXHAUSTED."""
    return enum.Name(number).split("_", 2)[2]


def state(task):
    return short_name(pb.TaskState, task.state) if task else None


def delivered(reply):
    return list(SubscribeResponse.FromString(reply.grant.tasks).tasks)


class HarnessClock:
    """Always right. Its monotonic time stands still, so there is neither heartbeat nor outage."""

    def __init__(self, harness):
        self._harness = harness
        self.elapsed = 0
        # For the next turns to take.
        self.steps = []
        self.problem = ""

    def start(self, postgres, last_recorded):
        pass

    def note(self, postgres):
        pass

    def is_check_due(self):
        return bool(self.steps)

    def check(self, postgres, asked_at):
        return self.steps.pop()

    def now(self):
        return self._harness.now

    def monotonic(self):
        return self.elapsed


class Harness:
    """Plays the router of a shard that owns every slot. Calls take `queue=` and `group=`."""

    def __init__(self, dsn, window_bytes=WINDOW_BYTES):
        self.database = Database(f"t{secrets.token_hex(5)}", "a", dsn)
        self._ids = count(1)
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.connection = self.run(self.database.connect())
        slots = [Slot(number, "a", 1) for number in range(SLOT_COUNT)]
        self.run(schema.create(self.connection, self.database, "cluster", slots))
        self.reset(window_bytes)

    def reset(self, window_bytes=WINDOW_BYTES):
        """Become an empty shard again, which is much quicker than a new schema."""
        for table in ("tasks", "queues", "journal"):
            self.sql(f"DELETE FROM {table}")
        self.now = START
        self.clock = HarnessClock(self)
        self.faults = Faults(Problems(self.clock.monotonic), self.clock.monotonic)
        # Otherwise an unexpected exception in a turn fails the test.
        self.survives_faults = False
        self.window_bytes = window_bytes
        # By request id. A request that is answered later, such as a wait, appears then.
        self.replies = {}
        self.ended_tokens = []
        self._random = Random(0)
        self.restart()

    def restart(self):
        """Forget everything that is not in Postgres."""
        self.leader = self.run(
            TurnLoop.recover(
                self.connection, "a", self.clock, self._random, self.window_bytes, self.faults
            )
        )
        self.memory = self.leader.shard
        self.memory.cluster_level = LEVEL
        self._fill_filter()
        self.caller = Caller(router=True)
        self.leader.watchers.callers.add(self.caller)
        self.hints = {}

    def _fill_filter(self):
        known = self.memory.identities
        known.start_reading(self.memory.slots.served)
        known.add_page(self.run(page_after(self.connection, b"", 1 << 40)), is_last=True)

    def close(self):
        self.sql(f"DROP SCHEMA {self.database.schema} CASCADE")
        self.run(self.connection.close())
        self._runner.close()

    def sql(self, statement, *values):
        return self.run(fetch(self.connection, statement, *values))

    def turn(self, *asked):
        """Run these requests in one turn. Returns their replies, None for those still to come."""
        for request in asked:
            request.id = next(self._ids)
        failed = False
        try:
            self.run(self.leader.take_turn(list(map(self.command_for, asked))))
        except TurnFailed:
            if not self.survives_faults:
                raise
            failed = True
        assert self.survives_faults or "error" not in self.faults.problems.by_kind()
        while self.caller.sendable.is_set():
            frame = self.next_frame()
            self.hints.update({hint.queue: hint for hint in frame.hints})
            self.replies.update({reply.id: reply for reply in frame.replies})
            self.ended_tokens += frame.ended_tokens
        if failed:
            self.restart()
        return [self.replies.pop(request.id, None) for request in asked]

    def command_for(self, request):
        return dispatch(request, self.caller, ALONE)

    def next_frame(self):
        return ConnectResponse.FromString(self.caller.next_frame())

    def ask(self, request):
        """Raises the ApiError that the request is answered with."""
        return raise_error(*self.turn(request))

    def advance(self, seconds=0, micros=0):
        """Move the clock, and take the turns that the leader's own timer would."""
        self.now += round(seconds * SECOND) + micros
        for turns in range(_MOST_TURNS):
            if self.leader._idle_seconds():
                return turns
            self.turn()
        raise AssertionError("the leader never becomes idle")

    def enqueue_all(self, tasks):
        """Returns the outcomes' short names."""
        outcomes = self._until_answered(requests.enqueue, tasks)
        return [short_name(EnqueueOutcome, outcome >> 4) for outcome in outcomes]

    def enqueue(self, key="k", **fields):
        return self.enqueue_all([requests.new_task(key, **fields)])[0]

    def fill(self, number, prefix="k", **fields):
        keys = [f"{prefix}{index}" for index in range(number)]
        self.enqueue_all([requests.new_task(key, **fields) for key in keys])
        return keys

    def want(self, queue=QUEUE):
        if queue not in self.leader.watchers.wanting:
            # A router keeps no hint for a queue that it has stopped wanting.
            self.hints.pop(queue, None)
            self.ask(requests.want(queue))

    def take(self, most=1000, queue=QUEUE, **terms):
        """Take, best rank first, for as long as the hints say that something is ready."""
        self.want(queue)
        tasks = []
        for _ in range(_MOST_TURNS):
            ready = self.hints[queue].ready if queue in self.hints else []
            if not ready or len(tasks) == most:
                return tasks
            rank = min(each.rank for each in ready)
            tasks += delivered(self.ask(requests.take(most - len(tasks), queue, rank, **terms)))
        raise AssertionError("the hints promise tasks that never come")

    def take_keys(self, most=1000, **terms):
        return [task.key for task in self.take(most, **terms)]

    def take_one(self, **terms):
        [task] = self.take(1, **terms)
        return task

    def start(self, key="k", **fields):
        """Enqueue a task and take it."""
        self.enqueue(key, **fields)
        return self.take_one(queue=fields.get("queue", QUEUE))

    def settle_all(self, settlements):
        outcomes = self._until_answered(requests.settle, settlements)
        return [short_name(pb.SettleOutcome, outcome) for outcome in outcomes]

    def settle(self, task, action="complete", **fields):
        return self.settle_all([pb.Settlement(lease_token=task.lease_token, **{action: fields})])[0]

    def get(self, key="k", **names):
        """None if there is no such task."""
        [reply] = self.turn(requests.get(key, **names))
        return reply.task if reply.HasField("task") else None

    def state(self, key="k", **names):
        return state(self.get(key, **names))

    def reschedule(self, key="k", **fields):
        return self.ask(requests.reschedule(key, **fields)).task

    def cancel(self, key="k", **names):
        return self.ask(requests.cancel(key, **names)).task

    def signal(self, key="k", **fields):
        return self.ask(requests.signal(key, **fields)).task

    def wait(self, key="k", **names):
        """Returns a function that gives the reply, or None while there is none."""
        request = requests.wait(key, **names)
        [at_once] = self.turn(request)
        return lambda: at_once or self.replies.get(request.id)

    def configure(self, queue=QUEUE, **settings):
        self.ask(requests.configure(queue, **settings))

    def stats(self, queue=QUEUE):
        asked = ReadQueues(name=queue)
        [report] = self.run(read_queues(self.memory, self.connection, asked, self.now))
        # They count from the broker's start.
        report.stats.ClearField("totals")
        return report.stats

    def stored(self, queue=QUEUE):
        """The number of the queue's rows in Postgres."""
        return self.sql("SELECT count(*) FROM tasks WHERE queue = $1", queue)[0][0]

    def _until_answered(self, build, items):
        """A full turn leaves the end of a batch for the next."""
        outcomes = b""
        while rest := items[len(outcomes) :]:
            answered = self.ask(build(*rest)).outcomes.rstrip(bytes([AGAIN]))
            assert answered, "a turn must answer at least one subject"
            outcomes += answered
        return outcomes
