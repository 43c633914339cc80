"""`client.within`, with the libraries that the manual names."""

# ruff: noqa: F811

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.sdk.relay.conftest import (  # noqa: F401
    app_postgres,
    database,
    drained,
    dsn,
    start_relay,
    store,
)

POOL = """
import pg from "pg";
const pool = new pg.Pool({ allowExitOnIdle: true });
"""
# Each defines `transaction(work)`, which commits unless `work` throws.
LIBRARIES = {
    "pg": """
        async function transaction(work) {
          const tx = await pool.connect();
          await tx.query("BEGIN");
          try {
            const result = await work(client.within(tx));
            await tx.query("COMMIT");
            return result;
          } finally {
            await tx.query("ROLLBACK");
            tx.release();
          }
        }""",
    "drizzle": """
        import { sql } from "drizzle-orm";
        import { drizzle } from "drizzle-orm/node-postgres";
        const transaction = (work) => drizzle(pool).transaction((tx) =>
          work(client.within((_, values, parts) => tx.execute(sql(parts, ...values)))));""",
    "kysely": """
        import { CompiledQuery, Kysely, PostgresDialect } from "kysely";
        const db = new Kysely({ dialect: new PostgresDialect({ pool }) });
        const transaction = (work) => db.transaction().execute((tx) =>
          work(client.within((text, values) => tx.executeQuery(CompiledQuery.raw(text, values)))));
        """,
}


@pytest.fixture
def run(node, dsn):
    names = {"dbname": "database"}
    variables = {f"PG{names.get(k, k).upper()}": v for k, v in conninfo_to_dict(dsn).items()}
    return lambda program, library="pg": node.run(POOL + LIBRARIES[library] + program, **variables)


@pytest.mark.parametrize("library", LIBRARIES)
def test_only_a_commit_enqueues(run, library, start_relay, store, client, queue):
    program = """
        await transaction(async (within) => {
          await within.enqueue(queue, 1, { key: "rolled back" });
          throw new Error("changed my mind");
        }).catch(({ message }) => say(message));
        await transaction(async (within) => {
          await within.enqueue("no spaces", 1).catch(({ name }) => say(name));
          await within.enqueue(queue, 1, { key: "\\0" }).catch(({ name }) => say(name));
          await within.enqueue(queue, { note: "it's $1 \\0" }, { key: "kept" });
        });"""
    assert run(program, library) == ["changed my mind", "InvalidArgument", "InvalidArgument"]
    start_relay(client)
    drained(store)
    stored = {task.key: task.payload for task in client.list_tasks(queue)}
    assert stored == {"kept": {"note": "it's $1 \0"}}


def test_every_call_and_option_arrives(run, start_relay, store, client, queue):
    client.update_queue(queue, topics=[queue])
    said = run("""
        await transaction(async (within) => {
          await within.enqueue(queue, 1, {
            key: "all", group: "g", tenant: "t", priority: 2, maxAttempts: 0, headers: { a: "b" },
            dueTime: new Date("2090-01-01"), expireTime: new Date("2091-01-01"),
          });
          say(await within.enqueueMany(range(3).map((n) => newTask(queue, n, { key: `k${n}` }))));
          const bad = [newTask(queue, 1), newTask("no spaces", 1)];
          await within.enqueueMany(bad).catch(({ index, stored }) => say([index, stored]));
          await within.publish(queue, 1, { key: "published" });
          await within.cancel(queue, "k0");
          await within.reschedule(queue, "k1", { delay: "3d" });
          await within.signal(queue, "k2", { ok: true }, { name: "approved" });
        });
        try { client.within(pool); } catch ({ name }) { say(name); }
        await client.within(async () => 1).cancel(queue, "k").catch(({ name }) => say(name));""")
    assert said == [3, [1, 0], "InvalidArgument", "InvalidArgument"]
    start_relay(client)
    drained(store)
    tasks = {task.key: task for task in client.list_tasks(queue)}
    assert tasks.keys() == {"all", "k0", "k1", "k2", "published"}
    it = tasks["all"]
    assert (it.group, it.tenant, it.priority, it.max_attempts) == ("g", "t", 2, 0)
    assert (it.headers, it.due_time.year, it.expire_time.year) == ({"a": "b"}, 2090, 2091)
    assert tasks["k0"].state == "cancelled"
    assert round((tasks["k1"].due_time - tasks["k1"].create_time).total_seconds() / 3600) == 72
    assert [step.name for step in client.list_steps(queue, "k2")] == ["approved"]


def test_a_handle_waits_for_the_relay_and_not_for_an_earlier_task(run, start_relay, client, queue):
    client.enqueue(queue, "earlier", key="k")
    client.settle(next(client.pull(queue)))
    write = """
        const options = { key: "k", onConflict: "ensure" };
        const handle = await transaction((within) => within.enqueue(queue, "later", options));
    """
    late = "await handle.result({ timeout: 300 }).catch(({ message }) => say(message));"
    [message] = run(write + late)
    assert "does a relay run" in message
    start_relay(client)
    echo = """
        const worker = new Worker(client).handle(queue, (input) => input);
        const running = worker.run();
        say(await handle.result());
        worker.stop();
        await running;"""
    assert run(write + echo) == ["later"]
