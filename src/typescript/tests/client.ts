import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Client, Fail, newTask, TaskFailed, task } from "shardq";
import { FetchClient } from "shardq/fetch";
import { z } from "zod";
import { client, cluster, eventually, newQueue, work } from "./support.js";

const CLIENTS: Record<string, () => Client | FetchClient> = {
  Client: () => client,
  FetchClient: () => new FetchClient({ url: cluster.url }),
};

for (const [name, connect] of Object.entries(CLIENTS)) {
  describe(name, { concurrency: true }, () => {
    it("stores every option", async () => {
      const dueTime = new Date("2090-01-02T03:04:05.678Z");
      const expireTime = new Date("2091-01-01");
      const headers = { a: "ü" };
      const shown = {
        key: "k",
        group: "g",
        tenant: "t",
        priority: -3,
        dueTime,
        expireTime,
        headers,
      };
      const handle = await connect().enqueue(newQueue(), 1, { ...shown, maxAttempts: 0 });
      const stored = await handle.get();
      for (const [field, value] of Object.entries(shown)) {
        assert.deepEqual(stored[field as keyof typeof shown], value);
      }
      assert.deepEqual([handle.outcome, stored.message.maxAttempts], ["created", 0]);
    });

    it("tells a duplicate, a replacement and a repeat apart", async () => {
      const [own, queue] = [connect(), newQueue()];
      const replace = { key: "k", onConflict: "replace", requestId: "r" } as const;
      const outcomes = [];
      for (const [input, options] of [{ key: "k" }, { key: "k" }, replace, replace].entries()) {
        outcomes.push((await own.enqueue(queue, input, options)).outcome);
      }
      assert.deepEqual(outcomes, ["created", "duplicate", "replaced", "replaced"]);
      assert.equal((await own.get(queue, "k")).payload, 2);
    });

    it("moves, explains, cancels and revives a task, and holds it to what was read", async () => {
      const [own, queue] = [connect(), newQueue()];
      const group = "g";
      const before = await (await own.enqueue(queue, 1, { key: "k", group, delay: "3d" })).get();
      assert.equal(Number(before.dueTime) - Number(before.createTime), 3 * 86_400_000);
      assert.equal((await own.explain(queue, "k", { group })).reason, "not_due");
      await own.reschedule(queue, "k", { group, delay: 60_000 });
      const late = own.cancel(queue, "k", { group, expect: before });
      await assert.rejects(late, { name: "FailedPrecondition", reason: "CHANGED_SINCE_READ" });
      assert.equal((await own.cancel(queue, "k", { group })).state, "cancelled");
      await assert.rejects(own.handle(queue, "k", { group }).result(), TaskFailed);
      assert.equal((await own.reschedule(queue, "k", { group })).state, "pending");
      await assert.rejects(own.get(queue, "absent"), { name: "NotFound", reason: "NOT_FOUND" });
    });

    it("gives each of many concurrent calls its own answer", async () => {
      const [own, queue, full] = [connect(), newQueue(), newQueue()];
      await own.enqueue(full, 0, { key: "k", tenant: "other" });
      const calls = [queue, "no spaces", full, queue].map((to) => {
        const call = own.enqueue(to, 1, to === full ? { key: "k", tenant: "mine" } : {});
        return call.then(({ outcome }) => outcome).catch(({ reason, index }) => index ?? reason);
      });
      const answers = ["created", "INVALID_ARGUMENT", "KEY_OF_OTHER_TENANT", "created"];
      assert.deepEqual(await Promise.all(calls), answers);
    });

    it("says how far a batch got, and which task is at fault", async () => {
      const [own, queue] = [connect(), newQueue()];
      function* tasks(last: ReturnType<typeof newTask>) {
        for (let n = 0; n < 2002; n++) yield newTask(queue, n, { key: `k${n}` });
        yield last;
      }
      const refused = own.enqueueMany(tasks(newTask("no spaces", 1)));
      await assert.rejects(refused, { reason: "INVALID_ARGUMENT", index: 2002 });
      const unfit = own.enqueueMany(tasks(newTask(queue, Number.NaN)));
      await assert.rejects(unfit, { index: 2002, stored: 2002, message: /^tasks\[2002\]/ });
      const counts = await own.enqueueMany(tasks(newTask(queue, 1)));
      assert.deepEqual(counts, { created: 1, duplicate: 2002, replaced: 0 });
    });

    it("sends what a slow source has given so far", async () => {
      const [own, queue] = [connect(), newQueue()];
      async function* tasks() {
        yield newTask(queue, 1, { key: "first" });
        await eventually(() => own.get(queue, "first").catch(() => undefined));
        yield newTask(queue, 2);
      }
      assert.equal((await own.enqueueMany(tasks())).created, 2);
    });

    it("calls a task, and reports its failure or its lateness", async (test) => {
      const own = connect();
      const double = task(newQueue(), { input: z.number(), output: z.number().transform(String) });
      work(test, (worker) => worker.handle(double, (n) => (n ? 2 * n : new Fail("zero"))));
      assert.equal(await own.call(double, 4), "8");
      await assert.rejects(own.call(double, 0), { reason: "TASK_FAILED", message: /zero/ });
      const late = own.call(newQueue(), 1, { key: "k", timeout: 200 });
      await assert.rejects(late, { name: "DeadlineExceeded", key: "k" });
    });

    it("ends a wait at its time-out, on an abort, and when it is closed", async () => {
      const own = name === "Client" ? new Client(cluster.target) : connect();
      const handle = await own.enqueue(newQueue(), 1);
      await assert.rejects(handle.result({ timeout: 100 }), { name: "DeadlineExceeded" });
      await assert.rejects(handle.wait({ signal: AbortSignal.timeout(100) }), {
        name: "TimeoutError",
      });
      const closed = assert.rejects(handle.result({ timeout: "60d" }), /was closed/);
      await handle.get();
      own.close();
      await closed;
      assert.equal((await handle.get()).state, "pending");
    });

    it("publishes to the queues that `rpc` has subscribed", async () => {
      const [own, queue, topic] = [connect(), newQueue(), newQueue()];
      await assert.rejects(own.publish(topic, 1), { reason: "NO_MATCHING_QUEUE" });
      assert.deepEqual(await own.publish(topic, 1, { allowUnrouted: true }), []);
      await own.rpc("UpdateQueue", { queue: { name: queue, topics: [topic] } });
      assert.deepEqual(await own.publish(topic, 7, { key: "k" }), [queue]);
      assert.equal((await own.get(queue, "k")).payload, 7);
    });
  });
}

describe("the test cluster", () => {
  it("moves its time", async () => {
    const handle = await client.enqueue(newQueue(), 1, { delay: "5m" });
    await cluster.advance("5m");
    const { tasks } = await client.rpc("Pull", { queues: [handle.queue], wait: { seconds: 20n } });
    assert.equal(tasks[0]?.key, handle.key);
    await client.rpc("AdvanceClock", { reset: true });
  });
});
