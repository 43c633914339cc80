import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { describe, it, type TestContext } from "node:test";
import { Client, NotNow, type OutputItem, Retry } from "shardq";
import { FetchClient } from "shardq/fetch";
import { client, cluster, eventually, newQueue, work } from "./support.js";

async function all(items: AsyncIterable<OutputItem>) {
  const read = [];
  for await (const item of items) read.push(item);
  return read;
}

/** A client whose router is of the release before output. */
async function ofOlderRouter(test: TestContext) {
  const router = connect(`http://${cluster.target}`);
  const server = createServer().on("stream", (stream, headers) => {
    stream.on("error", () => {});
    if (headers[":path"]?.includes("AppendOutput")) {
      return stream.respond({ "grpc-status": "12" }, { endStream: true });
    }
    const onward = router.request(headers).on("error", () => {});
    let trailers = {};
    onward.on("trailers", (received) => {
      trailers = received;
    });
    onward.on("response", (response) => {
      if (stream.destroyed) return;
      stream.respond(response, { waitForTrailers: true });
      onward.pipe(stream.on("wantTrailers", () => stream.sendTrailers(trailers)));
    });
    stream.pipe(onward);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  test.after(() => router.unref());
  return new Client(`127.0.0.1:${(server.address() as AddressInfo).port}`);
}

describe("output", { concurrency: true }, () => {
  it("is read while the handler runs, over its attempts, and from any place", async (test) => {
    const handle = await client.enqueue(newQueue(), 1);
    const read: OutputItem[] = [];
    work(test, (worker) =>
      worker.handle(handle.queue, async (_, task) => {
        await task.emit({ attempt: task.attempt });
        await eventually(() => read.length === task.attempt);
        return task.attempt === 1 ? new Retry("", { delay: 1 }) : task.emit("last");
      }),
    );
    for await (const item of handle.stream()) read.push(item);
    assert.deepEqual(read, [
      { number: 1, attempt: 1, delivery: 1, value: { attempt: 1 } },
      { number: 2, attempt: 2, delivery: 2, value: { attempt: 2 } },
      { number: 3, attempt: 2, delivery: 2, value: "last" },
    ]);
    const edge = new FetchClient({ url: cluster.url });
    assert.deepEqual(await all(edge.streamOutput(handle.queue, handle.key, { after: 2 })), [
      read[2],
    ]);
  });

  it("is whole and in order before the task ends, though no emit is awaited", async (test) => {
    const handle = await client.enqueue(newQueue(), 1);
    const values = Array.from({ length: 3000 }, (_, n) => n);
    work(test, (worker) =>
      worker.handle(handle.queue, (_, task) => {
        for (const value of values) void task.emit(value);
      }),
    );
    await handle.result();
    assert.deepEqual(
      (await all(handle.stream())).map(({ value }) => value),
      values,
    );
  });

  it("costs only an attempt while the router is too old for it", async (test) => {
    const handle = await client.enqueue(newQueue(), 1);
    const outcomes = [new NotNow({ delay: 1 }), new Retry("its own", { delay: 1 }), "lost"];
    const failures: [string, boolean][] = [];
    work(
      test,
      (worker) =>
        worker
          .onFailure((_, { message }, final) => failures.push([message.slice(0, 22), final]))
          .handle(handle.queue, (_, task) => {
            if (outcomes.length) void task.emit(1);
            return outcomes.shift();
          }),
      { client: await ofOlderRouter(test) },
    );
    const { state, attempt } = await handle.wait();
    assert.deepEqual([state, attempt], ["done", 3]);
    assert.deepEqual(failures, [
      ["its own", false],
      ["its output was refused", false],
    ]);
  });

  it("kills a task whose last items pass the run's limit", async (test) => {
    const handle = await client.enqueue(newQueue(), 1);
    let reason = "";
    work(test, (worker) =>
      worker.handle(handle.queue, async (_, task) => {
        const item = "x".repeat(1_000_000);
        if (task.attempt > 1) return task.emit(item);
        try {
          for (let count = 0; count < 17; count++) await task.emit(item);
        } catch (error) {
          reason = (error as { reason: string }).reason;
        }
        return new Retry("", { delay: 1 });
      }),
    );
    const { state, attempt, lastError } = await handle.wait();
    assert.deepEqual([reason, state, attempt], ["OUTPUT_FULL", "dead", 2]);
    assert.match(lastError, /its output was refused/);
  });
});
