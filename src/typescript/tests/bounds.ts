import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { newTask, Worker } from "shardq";
import type { Delivery } from "../dist/node/consumer/delivery.js";
import { Places } from "../dist/node/consumer/places.js";
import { client, eventually, newQueue, work } from "./support.js";

const several = (queue: string, length: number) =>
  Array.from({ length }, () => newTask(queue, 1, { maxAttempts: 1 }));

describe("what could pile up", { concurrency: true }, () => {
  it("a source that trickles queues no batches behind a slow one", async () => {
    const sizes: number[] = [];
    let isGiving = true;
    async function* trickle() {
      for (const task of several("q", 4)) {
        yield task;
        // Longer than a batch lingers.
        await sleep(120);
      }
      isGiving = false;
    }
    const slow = client.within(async (_, [calls = ""]) => {
      sizes.push(JSON.parse(calls).length);
      await eventually(() => !isGiving);
      return [{ invalid: null }];
    });
    await slow.enqueueMany(trickle());
    assert.deepEqual(sizes, [1, 3]);
  });

  it("too many timed-out calls pause their handler until some return", async (test) => {
    const queue = newQueue();
    const hung: (() => void)[] = [];
    await client.enqueueMany(several(queue, 50));
    const { log } = work(test, (worker) =>
      worker.handle(queue, { concurrency: 8, timeout: 1 }, () => {
        return new Promise<void>((resolve) => hung.push(resolve));
      }),
    );
    await eventually(() => hung.length === 50 || log.some((line) => /no more tasks/.test(line)));
    await eventually(async () => !(await client.rpc("GetQueue", { name: queue })).stats?.leased);
    assert.ok(hung.length <= 32 + 8, `${hung.length} calls run`);
    for (const resolve of hung) resolve();
    await eventually(() => hung.length === 50);
  });

  it("and fail the run if none does", { timeout: 60_000 }, async (test) => {
    const queue = newQueue();
    await client.enqueueMany(several(queue, 33));
    const logger = { info() {}, warn() {}, error() {} };
    const worker = new Worker(client, { logger, handleSignals: false });
    worker.handle(queue, { concurrency: 32, timeout: 1 }, () => new Promise(() => {}));
    test.after(() => worker.stop());
    const running = worker.run();
    await assert.rejects(running, { name: "ResourceExhausted", message: /33 calls.*task\.signal/ });
  });

  it("large results that the cluster has not heard of leave no room", () => {
    const terms = { queue: "q", concurrency: 1, batchSize: 1, batchWait: 0, lease: 0, timeout: 0 };
    const places = new Places(terms);
    const action = { length: 16 << 20 };
    const unheard = Array.from({ length: 16 }, (_, id) => ({ id, size: 1, action }) as Delivery);
    for (const delivery of unheard) {
      assert.equal(places.room(), 1);
      places.held.add(delivery);
      places.gather([delivery], false);
      places.vacate(delivery);
    }
    assert.equal(places.room(), 0);
    places.forget(unheard[0] as Delivery);
    assert.equal(places.room(), 1);
  });
});
