import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type { Interrupted, RunningTask } from "shardq";
import { aborted, block, client, eventually, newQueue, reaches, work } from "./support.js";

/** A handler that runs until its signal fires, and notes why. */
function patient() {
  const seen = { task: undefined as RunningTask | undefined, why: "" };
  const handler = async (_: unknown, task: RunningTask) => {
    seen.task = task;
    seen.why = ((await aborted(task.signal)) as Interrupted).why;
    task.signal.throwIfAborted();
  };
  return { seen, handler };
}

describe("a task's signal", { concurrency: true }, () => {
  it("fires on a cancel, which is no failure", async (test) => {
    const [{ seen, handler }, handle] = [patient(), await client.enqueue(newQueue(), 1)];
    const heard: string[] = [];
    work(test, (worker) =>
      worker
        .onFailure(() => heard.push("failure"))
        .onSettled((_, answer) => heard.push(answer))
        .handle(handle.queue, handler),
    );
    await eventually(() => seen.task);
    await handle.cancel();
    await eventually(() => heard.length);
    assert.deepEqual([seen.why, heard], ["cancelled", ["cancelled"]]);
  });

  it("fires on a time-out, whose place is free though its call never returns", async (test) => {
    const queue = newQueue();
    const whys: unknown[] = [];
    work(test, (worker) =>
      worker
        .onFailure((_, error, final) => whys.push([(error as Interrupted).why, final]))
        .handle(queue, { timeout: 500 }, async (hangs, { signal }) => {
          if (!hangs) return "quick";
          whys.push(((await aborted(signal)) as Interrupted).why);
          return new Promise(() => {});
        }),
    );
    await assert.rejects(client.call(queue, true), /timed out after 0.5 s/);
    assert.equal(await client.call(queue, false), "quick");
    assert.deepEqual(whys, ["timed_out", ["timed_out", true]]);
  });

  it("fires on a lost lease", async (test) => {
    const [{ seen, handler }, handle] = [patient(), await client.enqueue(newQueue(), 1)];
    work(test, (worker) => worker.handle(handle.queue, handler));
    const { leaseToken } = (await eventually(() => seen.task)).message;
    await client.rpc("Settle", {
      settlements: [{ leaseToken, action: { case: "park", value: {} } }],
    });
    assert.equal(await eventually(() => seen.why), "lease_lost");
  });

  it("fires when a stop's grace ends, and the task goes back at no cost", async (test) => {
    const [{ seen, handler }, handle] = [patient(), await client.enqueue(newQueue(), 1)];
    const { worker, running } = work(test, (it) => it.handle(handle.queue, handler), {
      grace: 200,
    });
    await eventually(() => seen.task);
    worker.stop();
    await running;
    const { state, attempt } = await handle.get();
    assert.deepEqual([seen.why, state, attempt], ["stopping", "pending", 0]);
  });
});

// One at a time, since they block every other test too.
describe("a blocked event loop", () => {
  it("costs no lease, also of a task that is delivered meanwhile", async (test) => {
    const queue = newQueue();
    const handles = [
      await client.enqueue(queue, 11_000),
      await client.enqueue(queue, 0, { delay: "1h" }),
    ];
    const [, later] = handles;
    work(test, (worker) =>
      worker.handle(queue, { concurrency: 2, lease: "5s" }, async (ms) => {
        if (ms) await later?.reschedule({ delay: 500 });
        block(ms as number);
      }),
    );
    for (const handle of handles) {
      const { state, attempt } = await handle.wait();
      assert.deepEqual([state, attempt], ["done", 1]);
    }
  });

  it("times out only the call that blocks it", async (test) => {
    const queue = newQueue();
    const quick = await client.enqueue(queue, 0, { maxAttempts: 1, priority: 1 });
    const slow = await client.enqueue(queue, 5000, { maxAttempts: 1 });
    const last = await client.enqueue(queue, 0, { maxAttempts: 1, priority: -1 });
    work(test, (worker) =>
      worker.handle(queue, { concurrency: 3, timeout: "1s" }, async (ms) => block(ms as number)),
    );
    assert.match((await reaches(slow, "dead")).lastError, /timed out/);
    assert.deepEqual([(await quick.wait()).state, (await last.wait()).state], ["done", "done"]);
  });
});
