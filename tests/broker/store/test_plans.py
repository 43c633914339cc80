"""Whatever Postgres believes about the tasks table, each statement reaches rows by its index."""

import re
from contextlib import closing

import pytest

from shardq_broker.core.rows import DONE, END
from shardq_broker.core.slots import Slot
from shardq_broker.reports.search import list_tasks
from shardq_broker.store import identities, listings, output, tenants, transfer
from shardq_cluster.format.records import CHAINS
from shardq_cluster.format.times import SECOND, timestamp
from shardq_cluster.v1.link_pb2 import ListTasks
from tests.broker import requests
from tests.broker.harness import Harness
from tests.support.stubs import seconds, settlement

# What a scan's condition must name, if it is not to walk the whole index.
LEADING_COLUMNS = {
    "tasks_pkey": ["identity"],
    "tasks_by_lane": ["queue", "lane", "ready_at"],
    "tasks_by_tenant": ["queue", "lane", "tenant"],
    "tasks_by_alarm": ["alarm_at"],
    "tasks_by_group": ["substring"],
    "records_by_age": ["queue", "lane", "created_at"],
}


@pytest.fixture
def shard(postgres):
    """With no statistics and no plans from other tests."""
    with closing(Harness(postgres.dsn)) as harness:
        yield harness


def run_every_statement(shard):
    shard.configure(retention=seconds(1))
    shard.fill(3, group="g", payload=b"x" * 5000)
    shard.enqueue("expiring", expire_time=timestamp(shard.now + SECOND), delay=seconds(5))
    shard.settle(shard.take_one(), result=bytes(2 << 20))
    shard.advance(2)
    shard.stats()
    shard.run(list_tasks(shard.memory, shard.connection, ListTasks(limit=10)))
    shard.configure(retention=seconds(0))
    shard.turn(requests.settle(settlement(shard.take_one())), requests.enqueue(requests.new_task()))
    shard.enqueue("of a tenant", tenant="t")
    shard.restart()
    shard.take()
    of_tenant = ListTasks(limit=10, filter={"tenant": "t"})
    shard.run(list_tasks(shard.memory, shard.connection, of_tenant))
    owned = shard.memory.slots.owned
    newest = owned, CHAINS, [DONE], END, b"", 10
    shard.run(listings.newest_records(shard.connection, *newest, at_end=False))
    shard.run(identities.page_after(shard.connection, b"", 10))
    shard.run(output.remains_to_purge(shard.connection, owned, 0, 0, [b"", b""], 10))
    for tenant in b"", b"t":
        sought = identities.Sought(b"q\0", [DONE], tenant, b"", b"")
        shard.run(identities.scan(shard.connection, owned, b"", sought, 10, 10))
        shard.run(identities.among_few(shard.connection, owned, b"", sought, ["q"], 10, 10))
    shard.run(tenants.count_rows(shard.connection, owned, "q", DONE, [b"t"], (0, 1), 10))
    shard.run(transfer.count_rows(shard.connection, [Slot(0)]))
    shard.run(transfer.delete_rows(shard.connection, [Slot(0)], 10))


def scans_in(node, sorted_whole=False):
    """Each read of the tasks table, and whether all that it finds is then sorted."""
    kind = node["Node Type"]
    if node.get("Relation Name") == "tasks" and kind not in ("ModifyTable", "Tid Scan"):
        yield node, sorted_whole
    for child in node.get("Plans", []):
        yield from scans_in(child, "Sort" in kind or (sorted_whole and kind != "Limit"))


async def explain(connection, name, parameters):
    arguments = ", ".join(["NULL"] * parameters)
    statement = f"EXPLAIN (FORMAT JSON) EXECUTE {name}({arguments})"
    cursor = await connection.execute(statement, prepare=False)
    return (await cursor.fetchone())[0][0]["Plan"]


@pytest.mark.parametrize(
    "seen", ["never", "empty", "one task", "one lane", "one group", "alarms", "one tenant"]
)
def test_every_plan_uses_its_index(shard, seen):
    fields = {
        "one tenant": {"tenant": "t"},
        "one group": {"group": "g"},
        "alarms": {"expire_time": timestamp(shard.now + 3600 * SECOND)},
    }.get(seen, {})
    if seen != "never":
        shard.fill({"empty": 0, "one task": 1}.get(seen, 3000), queue="other", **fields)
        shard.sql("VACUUM ANALYZE tasks")
    run_every_statement(shard)
    prepared = "SELECT name, cardinality(parameter_types), statement FROM pg_prepared_statements"
    used = set()
    for name, parameters, statement in shard.sql(prepared):
        if not (parameters and re.search(r"(FROM|JOIN|UPDATE) tasks\b", statement)):
            continue
        for scan, sorted_whole in scans_in(shard.run(explain(shard.connection, name, parameters))):
            assert scan["Node Type"] in ("Index Scan", "Index Only Scan"), statement
            assert not sorted_whole or "GROUP BY" in statement, statement
            used.add(scan["Index Name"])
            for column in LEADING_COLUMNS[scan["Index Name"]]:
                assert column in scan.get("Index Cond", "").lower(), (scan, statement)
    assert used == set(LEADING_COLUMNS)
