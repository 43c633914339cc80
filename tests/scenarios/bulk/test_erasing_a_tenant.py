"""Erasing a tenant leaves nothing of it in any row of any shard."""

import secrets

import psycopg
import pytest

import shardq
from tests.scenarios.bulk.test_counted import confirmed, ended
from tests.support.waiting import eventually


def places_of(cluster, marker):
    """The tables, and for tasks the queues, in whose rows the marker is, as text or as bytes."""
    found = set()
    with psycopg.connect(cluster.dsn, autocommit=True) as connection:
        tables = "SELECT schemaname, tablename FROM pg_tables WHERE starts_with(schemaname, %s)"
        for schema, table in connection.execute(tables, [f"shardq_{cluster.name}_"]).fetchall():
            rows = connection.execute(
                f"""SELECT to_jsonb(it) ->> 'queue' FROM {schema}.{table} AS it
                WHERE strpos(it::text, %s) > 0 OR strpos(it::text, %s) > 0""",
                [marker, marker.encode().hex()],
            )
            found |= {queue or table for (queue,) in rows}
    return found


@pytest.mark.slow
def test_nothing_of_a_tenant_is_left(cluster, client, queue, worker, start):
    tenant, marker, kept = f"{queue}-tenant", secrets.token_hex(8), secrets.token_hex(8)
    idle, links = f"{queue}.idle", []

    @worker.handler(f"{queue}.link")
    def link(task):
        links.append(task.key)
        follow_up = shardq.NewTask(task.queue, marker, key=f"{marker}-{len(links)}")
        return shardq.Done(marker, follow_ups=[follow_up])

    @worker.task(f"{queue}.step")
    def step(text: str) -> str:
        shardq.current_task().report_progress(text)
        return text

    @worker.task(f"{queue}.failing")
    def failing(text: str) -> None:
        raise shardq.Fail(text)

    @worker.workflow(f"{queue}.flow")
    async def busy(flow, text: str):
        await flow.run(step, text)
        await flow.run(step.options(key=f"{text}-{await flow.once(secrets.token_hex)}"), text)
        return shardq.RunAgain()

    @worker.workflow(f"{queue}.waiting")
    async def waiting(flow, text: str):
        await flow.run(step, text)
        await flow.signal("never")

    @worker.handler(f"{queue}.parent")
    def parent(task):
        client.run_child_chain(task, [shardq.Step(idle, marker)])

    @worker.handler(f"{queue}.echo")
    def echo(task):
        return task.payload

    start(worker)
    ours = {"tenant": tenant}
    client.enqueue(f"{queue}.link", marker, key=marker, **ours)
    client.enqueue(idle, marker, key=marker, group=marker, headers={marker: marker}, **ours)
    client.enqueue(idle, key="shared")
    client.enqueue(idle, marker, key="shared", on_conflict="coalesce", **ours)
    client.enqueue(f"{queue}.parent", **ours)
    busy.options(**ours).enqueue(marker)
    dead = failing.options(**ours).enqueue(marker)
    parked = waiting.options(key=marker, **ours).enqueue(marker)
    client.signal(parked.queue, marker, marker, name="other", request_id=marker)
    echoed = shardq.Step(f"{queue}.echo", marker)
    finished = client.start_chain([echoed], id=marker, **ours)
    for _ in range(2):
        client.start_chain([echoed, shardq.Step(idle, marker)], resource=marker, **ours)
    client.enqueue(idle, kept, tenant="another")
    client.start_chain([shardq.Step(idle, kept)], tenant="another")
    client.put_schedule(queue, shardq.NewTask(idle, marker, **ours), cron="0 0 1 1 *")
    client.wait_chain(finished.id, timeout=60)
    client.wait(dead.queue, dead.key, timeout=60)
    eventually(lambda: len(list(client.list_chains(tenant=tenant))) == 4)
    eventually(lambda: {"journal", "@chain", "@step", idle} <= places_of(cluster, marker))

    count = ended(client, client.delete_tasks(tenant=tenant, dry_run=True))
    counted_links = len(links)
    eventually(lambda: len(links) > counted_links + 3)
    done = confirmed(client, count)
    assert places_of(cluster, marker) == set()
    assert done.left == {}
    assert places_of(cluster, kept) == {idle, "@chain"}


def test_its_schedules_go_with_it_and_no_others(client, queue):
    def put(name, tenant, every=3600):
        task = shardq.NewTask(queue, tenant=tenant)
        client.put_schedule(f"{queue}.{name}", task, every=every, overlap="allow")

    def names():
        found = (each.name.rpartition(".") for each in client.list_schedules())
        return {name for prefix, _, name in found if prefix == queue}

    put("busy", queue, every=0.1)
    put("paused", queue)
    client.pause_schedule(f"{queue}.paused")
    put("theirs", "another")
    put("nobodys", None)
    eventually(lambda: list(client.list_tasks(queue)))
    ended(client, client.cancel_tasks(tenant=queue))
    ended(client, client.delete_tasks(queue, tenant=queue))
    count = ended(client, client.delete_tasks(tenant=queue, dry_run=True))
    put("newer", queue)
    assert names() == {"busy", "paused", "theirs", "nobodys", "newer"}

    assert confirmed(client, count).left["schedule"] == 1
    assert names() == {"theirs", "nobodys", "newer"}
    assert ended(client, client.delete_tasks(tenant=queue)).left == {}
    assert names() == {"theirs", "nobodys"} and not list(client.list_tasks(queue))
    for name in names():
        client.delete_schedule(f"{queue}.{name}")
