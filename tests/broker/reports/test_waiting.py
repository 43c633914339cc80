"""Saying why tasks wait reads a few rows, however many there are."""

from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

from shardq_broker.reports.waiting.fronts import read_fronts
from shardq_broker.reports.waiting.limits import read_limits
from shardq_broker.reports.waiting.situations import read_situation
from shardq_cluster.v1.link_pb2 import Request
from tests.broker.harness import Harness
from tests.broker.requests import QUEUE
from tests.support.stubs import settlement

ROWS_READ = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
    WHERE relid = 'tasks'::regclass"""


def test_a_long_queue_is_not_read_through(postgres):
    with closing(Harness(postgres.dsn)) as shard:

        @asynccontextmanager
        async def connection():
            yield shard.connection

        def ask(report, **fields):
            call = SimpleNamespace(request=Request(**fields), subjects=fields.get("subjects"))
            return shard.run(report(shard.leader, SimpleNamespace(connection=connection), call))

        shard.fill(1000, prefix="d")
        shard.settle_all([settlement(task, "park") for task in shard.take()])
        shard.advance(60)
        shard.configure(rate_limit=5, per_tenant={"rate_limit": 1})
        for prefix, fields in ("a", {}), ("b", {"tenant": "acme"}), ("c", {"group": "g"}):
            shard.fill(1000, prefix=prefix, **fields)
        shard.sql("BEGIN")
        [(before,)] = shard.sql(ROWS_READ)
        fronts = ask(read_fronts, read_fronts=QUEUE).fronts
        found = [ask(read_situation, subjects=[front.identity]).situation for front in fronts]
        ask(read_limits, read_limits={"queue": QUEUE, "tenant": "acme"})
        [(after,)] = shard.sql(ROWS_READ)
        assert {it.task.key[0] for it in found} == {"a", "b", "c", "d"}
        assert 0 < after - before < 60
