"""The job on real Postgres, with a clock that the test moves and a second shard that it plays."""

from contextlib import asynccontextmanager, closing
from random import Random
from types import SimpleNamespace

import psycopg
import pytest

from shardq.v1.admin_service_pb2 import GetQueueHistoryRequest
from shardq_broker.reports.history import rules
from shardq_broker.reports.history.job import Historian, read_history, read_sample
from shardq_broker.store import history
from shardq_cluster.format.history import MINUTE, NOTHING, minutes_of
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import MinuteSample, Reply
from shardq_router.reports import history as router
from tests.broker.harness import Harness
from tests.broker.reports.history.planting import figures
from tests.broker.requests import QUEUE
from tests.support.stubs import seconds

HOUR = 60 * MINUTE


class Recorded:
    """Stands in for the job's pool and peers, and for the router's shards."""

    def __init__(self, shard, is_new=False):
        self.shard = shard
        self.topology = SimpleNamespace(owners=["a", "b"])
        # What shard b has in the queue each minute. None while it is down.
        self.of_b = NOTHING
        shard.now += HOUR - shard.now % HOUR - MINUTE
        # The first minute of a shard that has a queue is unknown.
        if not is_new:
            shard.configure(queue="older", max_attempts=3)
        self.start_job()
        self.pass_minutes(0 if is_new else 1)

    def start_job(self):
        self.job = Historian(self.shard.leader, self, self)

    @asynccontextmanager
    async def connection(self):
        yield self.shard.connection

    async def ask(self, name, request, seconds):
        if name == "a":
            answer = read_sample if request.HasField("read_sample") else read_history
            return await answer(self.shard.leader, self, SimpleNamespace(request=request))
        if self.of_b is None:
            return Reply(again=True)
        return Reply(sample=MinuteSample(queues=[QUEUE], numbers=self.of_b))

    async def ask_all(self, request):
        return {"a": await self.ask("a", request, 0)}, []

    def pass_minutes(self, count):
        for _ in range(count):
            self.shard.now += MINUTE
            self.shard.run(self.job.run_once())

    def read(self, field, minutes, queues=(QUEUE,)):
        request = GetQueueHistoryRequest(queues=queues, span=seconds(60 * minutes))
        found = self.shard.run(router.read_history(self, request)).minutes
        assert all(each.known == each.HasField(field) for each in found)
        return [getattr(each, field) if each.known else None for each in found]


@pytest.fixture
def recorded(postgres):
    with closing(Harness(postgres.dsn)) as harness:
        yield Recorded(harness)


def test_events_are_summed_over_shards_and_queues_and_the_wait_is_the_longest(recorded):
    shard = recorded.shard
    shard.fill(3)
    shard.enqueue("later", delay=seconds(9999))
    shard.enqueue("elsewhere", queue="other")
    shard.settle(shard.take_one())
    recorded.of_b = figures(enqueued=10, pending=7, wait_milliseconds=90_000)
    recorded.pass_minutes(2)
    assert recorded.read("enqueued", 3) == [None, 14, 10]
    assert recorded.read("completed", 2) == [1, 0]
    assert recorded.read("due", 2) == [2, 2]
    assert recorded.read("pending", 1, [QUEUE, "other", "other", "unused"]) == [11]
    assert [age.seconds for age in recorded.read("oldest_due_age", 2)] == [90, 120]


def test_a_backlog_that_came_and_went_within_a_minute_is_its_peak(recorded):
    shard = recorded.shard
    shard.enqueue("stays", delay=seconds(9999))
    for key in shard.fill(30):
        shard.cancel(key)
    # Shard b's sample is that of a broker below level 3, which has no surges.
    recorded.of_b = figures(pending=2)
    recorded.pass_minutes(3)
    assert recorded.read("peak_pending", 3) == [33, 3, 3]
    assert recorded.read("pending", 3) == [3, 3, 3]


def test_the_first_minute_of_a_new_shard_is_known_also_while_it_runs(postgres):
    with closing(Harness(postgres.dsn)) as shard:
        recorded = Recorded(shard, is_new=True)
        shard.fill(3)
        for task in shard.take(2):
            shard.settle(task, "fail", permanent=True)
        request = GetQueueHistoryRequest(queues=[QUEUE])
        running = shard.run(router.read_history(recorded, request)).running_minute
        assert (running.known, running.failed, running.peak_pending) == (True, 2, 3)
        recorded.pass_minutes(1)
        assert recorded.read("failed", 2) == [None, 2]


def test_minutes_without_every_shard_are_unknown_and_a_restart_loses_no_others(recorded):
    shard = recorded.shard
    shard.enqueue("k", delay=seconds(9999))
    recorded.pass_minutes(1)
    recorded.of_b = None
    recorded.pass_minutes(1)
    recorded.of_b = NOTHING
    recorded.pass_minutes(1)
    shard.cancel("k")
    shard.restart()
    recorded.start_job()
    recorded.pass_minutes(2)
    assert recorded.read("pending", 5) == [1, None, 1, None, 0]


def test_a_shard_counts_in_the_minute_of_its_last_slot_and_no_longer(recorded):
    recorded.of_b, recorded.topology.owners = figures(completed=5), ["a"]
    recorded.pass_minutes(1)
    recorded.of_b = None
    recorded.pass_minutes(1)
    assert recorded.read("completed", 2) == [5, 0]


def test_a_queue_that_leaves_memory_keeps_its_last_events(recorded):
    shard = recorded.shard
    shard.fill(1)
    recorded.pass_minutes(1)
    shard.enqueue("a")
    shard.enqueue("b")
    del shard.memory.queues[QUEUE]
    recorded.pass_minutes(2)
    assert recorded.read("enqueued", 3) == [1, 2, 0]
    assert recorded.read("pending", 3) == [1, 0, 0]


def test_a_failed_write_loses_only_its_minute(recorded, monkeypatch):
    async def fail(*_):
        raise psycopg.OperationalError("the connection is lost")

    recorded.pass_minutes(1)
    recorded.of_b = figures(pending=4)
    with monkeypatch.context() as patch:
        patch.setattr(history, "append_entries", fail)
        recorded.pass_minutes(1)
    recorded.pass_minutes(1)
    assert recorded.read("pending", 3) == [0, None, 4]


def test_steps_of_the_clock_make_no_false_minute(recorded):
    shard = recorded.shard
    recorded.of_b = figures(enqueued=1)
    recorded.pass_minutes(3)
    recorded.of_b = figures(enqueued=2)
    shard.now -= 3 * MINUTE
    recorded.pass_minutes(4)
    assert recorded.read("enqueued", 4) == [1, 1, 1, 2]
    shard.now += MINUTE
    recorded.pass_minutes(2)
    assert recorded.read("enqueued", 3) == [None, None, 2]
    # Read too late, as by a frozen broker, it ends no minute and begins none.
    shard.now += 30 * SECOND
    recorded.pass_minutes(1)
    shard.now -= 30 * SECOND
    recorded.pass_minutes(2)
    assert recorded.read("enqueued", 3) == [None, None, 2]


def test_space_is_bounded_and_a_quiet_queue_costs_one_entry_an_hour(recorded):
    shard = recorded.shard
    recorded.of_b = figures(pending=1)
    for _ in range(30):
        recorded.pass_minutes(3)
        shard.now += 57 * MINUTE
        shard.run(recorded.job.run_once())
    stored = "SELECT count(*), max(length(entries)) FROM history"
    assert shard.sql(stored) == [(25, 14)]
    assert recorded.read("pending", 1440).count(1) == 24 * 3
    # A clock that goes back takes the hours with it that have not yet come.
    shard.now -= 100 * HOUR
    recorded.pass_minutes(2)
    assert shard.sql(stored) == [(1, 14)]


@pytest.mark.parametrize("seed", range(20))
def test_an_hour_reads_back_as_it_was_written(seed):
    random, row, written = Random(seed), b"", {}
    hour = rules.OpenHour(0, [])
    for minute in sorted(random.sample(range(60), 40)):
        if random.random() < 0.1:
            hour = rules.OpenHour(0, ["q"] if row else [])
        written[minute] = figures(failed=random.choice([0, 0, 2**40]), due=random.choice([0, 7]))
        cluster = {"q": written[minute]} if any(written[minute]) else {}
        row += hour.entries(minute, cluster, ["q"]).get("q", b"")
    read = minutes_of(row)
    assert {minute: tuple(read[minute]) for minute in written} == written
