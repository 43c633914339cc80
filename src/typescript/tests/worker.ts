import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, it } from "node:test";
import { bytes, Done, Fail, NotNow, newTask, Park, Retry, RunAgain, task } from "shardq";
import { z } from "zod";
import { client, eventually, newQueue, reaches, work } from "./support.js";

const numbers = (queue: string, count: number) =>
  Array.from({ length: count }, (_, n) => newTask(queue, n, { key: `k${n}` }));

describe("a worker", { concurrency: 4 }, () => {
  it("kills a task whose payload or result does not fit, and says why", async (test) => {
    const queue = newQueue();
    const strict = task(queue, { input: z.object({ n: z.number() }), output: z.number().max(5) });
    work(test, (worker) => worker.handle(strict, ({ n }) => n || Number.NaN));
    const ends = [{ n: "1" }, { n: 6 }, { n: 0 }].map(async (input) => {
      const { state, attempt, lastError } = await (await client.enqueue(queue, input)).wait();
      return `${state} ${attempt} ${lastError}`;
    });
    const [payload, result, altered] = await Promise.all(ends);
    assert.match(payload ?? "", /^dead 1 the payload does not fit its schema: n: .*number/);
    assert.match(result ?? "", /^dead 1 the handler ran, but the result does not fit/);
    assert.match(altered ?? "", /^dead 1 .*it is NaN/);
  });

  it("keeps an error's stack and causes, and none of its other properties", async (test) => {
    class Declined extends Error {}
    const queue = newQueue();
    work(test, (worker) =>
      worker.handle(queue, function charge(long) {
        const cause = Object.assign(new TypeError("é".repeat(long ? 9000 : 1)), {
          token: "secret",
        });
        throw new Declined("no funds", { cause });
      }),
    );
    for (const long of [false, true]) {
      const dead = await (await client.enqueue(queue, long, { maxAttempts: 1 })).wait();
      assert.match(
        dead.lastError,
        /^Declined: no funds\n +at charge .*Caused by: TypeError.*at charge/s,
      );
      assert.doesNotMatch(dead.lastError, /secret/);
      assert.equal(dead.history[0]?.errorType, "Declined");
    }
  });

  it("takes a task through each outcome", async (test) => {
    const [queue, next] = [newQueue(), newQueue()];
    const seen: unknown[] = [];
    const outcomes = [
      new NotNow({ delay: 1 }),
      new Retry("later", { delay: 1 }),
      new RunAgain({ input: "second" }),
      new Park(),
      new Done("end", { followUps: [newTask(next, 1, { key: "k" })], headers: { a: "b" } }),
    ];
    work(test, (worker) =>
      worker.handle(queue, (input, { attempt, wokenBy }) => {
        throw outcomes[seen.push([input, attempt, wokenBy?.data].join(" ").trim()) - 1];
      }),
    );
    const handle = await client.enqueue(queue, "first");
    await reaches(handle, "parked");
    await handle.signal("go");
    const done = await handle.wait();
    assert.deepEqual([done.result, done.resultHeaders], ["end", { a: "b" }]);
    assert.deepEqual(seen, ["first 1", "first 1", "first 2", "second 1", "second 1 go"]);
    await eventually(() => client.get(next, "k").catch(() => undefined));
  });

  it("fails an attempt for a thrown value that is no error", async (test) => {
    const queue = newQueue();
    work(test, (worker) => worker.handle(queue, (input) => Promise.reject(input)));
    for (const input of ["oops", undefined]) {
      await assert.rejects(client.call(queue, input), /threw something that is no Error/);
    }
  });

  it("tells the failure hook of each attempt, and which is final", async (test) => {
    const queue = newQueue();
    await client.rpc("UpdateQueue", { queue: { name: queue, maxAttempts: 2 } });
    const failures: string[] = [];
    const outcomes = {
      flaky: new Retry("again", { delay: 1 }),
      hopeless: new Fail("never"),
      large: "x".repeat(1 << 20),
    };
    const { log } = work(test, (worker) =>
      worker
        .onFailure(() => Promise.reject(new Error("a broken hook")))
        .onFailure(({ key }, error, final) => failures.push(`${key} ${error.name} ${final}`))
        .handle(queue, (_, { key }) => outcomes[key as keyof typeof outcomes]),
    );
    for (const key of Object.keys(outcomes)) await client.enqueue(queue, 1, { key });
    await eventually(() => failures.length === 4);
    const expected = [
      "flaky Retry false",
      "flaky Retry true",
      "hopeless Fail true",
      "large Fail true",
    ];
    assert.deepEqual(failures.sort(), expected);
    assert.match((await client.get(queue, "large")).lastError, /max_payload/);
    assert.match(log.join(), /a broken hook/);
  });

  it("carries 16 MiB each way in a queue that allows it", async (test) => {
    const large = task(newQueue(), { input: bytes, output: bytes });
    const data = Buffer.alloc(16 << 20, "abc");
    await assert.rejects(client.enqueue(large, data), { reason: "PAYLOAD_TOO_LARGE" });
    await client.rpc("UpdateQueue", { queue: { name: large.queue, maxPayload: 16 << 20 } });
    work(test, (worker) => worker.handle(large, (input) => input));
    assert.ok(data.equals(await client.call(large, data, { timeout: "100s" })));
  });

  it("runs as many at once as its concurrency, and no more", async (test) => {
    const queue = newQueue();
    await client.enqueueMany(numbers(queue, 30));
    let [running, most, ended] = [0, 0, 0];
    work(test, (worker) =>
      worker
        .onSettled(() => ended++)
        .handle(queue, { concurrency: 4 }, async () => {
          most = Math.max(most, ++running);
          await eventually(() => most >= 4);
          await client.get(queue, "k0");
          running--;
        }),
    );
    await eventually(() => ended === 30);
    assert.equal(most, 4);
  });

  it("wraps calls in middleware, which can neither swallow an error nor skip a task", async (test) => {
    const queue = newQueue();
    const storage = new AsyncLocalStorage<string>();
    work(test, (worker) =>
      worker
        .use(({ key }, next) => storage.run(key, next).catch(() => {}))
        .use(({ key }, next) => (key === "skipped" ? undefined : next()))
        .handle(queue, (input) => (input ? storage.getStore() : Promise.reject(new Error("own")))),
    );
    assert.equal(await client.call(queue, true, { key: "k" }), "k");
    await assert.rejects(client.call(queue, false), /own/);
    await assert.rejects(client.call(queue, true, { key: "skipped" }), /without calling next/);
  });

  it("gives each task of a batch its own outcome", async (test) => {
    const some = task(newQueue(), { input: z.number().max(3) });
    await client.enqueueMany(numbers(some.queue, 5));
    const batches: number[][] = [];
    work(test, (worker) =>
      worker
        .use(({ input }, next) => (input === 0 ? Promise.reject(new Fail("turned away")) : next()))
        .handleBatch(some, { batchSize: 5, batchWait: "1h" }, (tasks) => {
          batches.push(tasks.map(({ input }) => input).sort());
          return tasks.map(({ input }) => (input === 1 ? new Fail("one") : input * 10));
        }),
    );
    const ends = await Promise.all([0, 1, 2, 3, 4].map((n) => client.wait(some, `k${n}`)));
    const results = ends.map(({ result, state }) => result ?? state);
    assert.deepEqual([results, batches], [["dead", "dead", 20, 30, "dead"], [[1, 2, 3]]]);
  });

  it("starts a short batch when its wait ends, and takes none beside it", async (test) => {
    const queue = newQueue();
    const sizes: number[] = [];
    let isHeld = true;
    work(test, (worker) =>
      worker.handleBatch(queue, { batchSize: 10, batchWait: 100 }, async (tasks) => {
        sizes.push(tasks.length);
        await eventually(() => !isHeld);
      }),
    );
    await client.enqueue(queue, 0);
    await eventually(() => sizes.length);
    const second = await client.enqueue(queue, 1);
    await reaches(second, "pending");
    assert.deepEqual(sizes, [1]);
    isHeld = false;
    assert.equal((await second.wait()).attempt, 1);
  });

  it("shows progress, and drops a report that is too large", async (test) => {
    const handle = await client.enqueue(newQueue(), 1);
    const { log } = work(test, (worker) =>
      worker.handle(handle.queue, async (_, running) => {
        running.reportProgress({ page: 2 });
        running.reportProgress("x".repeat(5000));
        return eventually(async () => (await handle.get()).progress);
      }),
    );
    assert.deepEqual(await handle.result(), { page: 2 });
    assert.match(log.join(), /is dropped/);
  });

  it("can be run again, and refuses changes meanwhile", async (test) => {
    const queue = newQueue();
    const { worker, running } = work(test, (each) => each.handle(queue, () => 1));
    assert.throws(() => worker.handle("other", () => 1), /is running/);
    worker.stop();
    await running;
    const again = worker.run();
    assert.equal(await client.call(queue, 0), 1);
    worker.stop();
    await again;
  });
});
