import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { runInNewContext } from "node:vm";
import { bytes, Client, type TaskOptions, task } from "shardq";
import { z } from "zod";
import { client, newQueue } from "./support.js";

describe("values", { concurrency: true }, () => {
  const circular: unknown[] = [];
  circular.push(circular);
  const altered: [unknown, RegExp][] = [
    [{ a: { b: undefined } }, /\.a\.b is undefined/],
    [[1, Number.NaN], /\[1\] is NaN/],
    [Number.POSITIVE_INFINITY, /it is Infinity/],
    [{ id: 1n }, /\.id is a bigint/],
    [new Map(), /a Map/],
    [{ tags: new Set() }, /a Set/],
    [{ at: new Date() }, /a Date/],
    [new (class Order {})(), /a Order/],
    [{ toJSON: () => 1 }, /a function/],
    [new Array(1), /\[0\] is undefined/],
    [Buffer.of(1), /a Buffer/],
    [circular, /circular/],
  ];
  it("refuses a bare time or delay in place of options", async () => {
    const handle = await client.enqueue(newQueue(), 1, { delay: "1h" });
    for (const bare of [new Date("2090-01-01"), 60_000] as never[]) {
      const refusal = { name: "InvalidArgument", message: /options must be an object/ };
      await assert.rejects(handle.reschedule(bare), refusal);
      await assert.rejects(client.reschedule(handle.queue, handle.key, bare), refusal);
      await assert.rejects(client.enqueue(handle.queue, 1, bare), refusal);
      await assert.rejects(client.publish(handle.queue, 1, bare), refusal);
    }
  });

  for (const [value, message] of altered) {
    it(`refuses what JSON would change: ${message}`, async () => {
      await assert.rejects(client.enqueue("q", value), { name: "InvalidArgument", message });
    });
  }

  it("carries plain JSON unchanged, also from another realm", async () => {
    const json = { text: 'Zoë "東京" \0', all: [null, true, 0.1, 1e21, 2 ** 60], deep: { a: {} } };
    for (const value of [
      json,
      undefined,
      null,
      "x".repeat(70_000),
      runInNewContext("({a: [1]})"),
    ]) {
      const { payload } = await (await client.enqueue(newQueue(), value)).get();
      assert.deepEqual(payload, structuredClone(value));
    }
  });

  it("refuses to round another language's integer, and quotes no payload", async () => {
    const queue = newQueue();
    const read = async (text: string) => {
      const { key } = await client.enqueue(task(queue, { input: bytes }), Buffer.from(text));
      return (await client.get(queue, key)).payload;
    };
    await assert.rejects(read('{"id": 9007199254740993}'), { name: "DecodeError" });
    assert.deepEqual(await read('["9007199254740993", 1e300]'), ["9007199254740993", 1e300]);
    await assert.rejects(read("secret"), ({ message }: Error) => !message.includes("secret"));
  });

  it("checks an input against its schema before it is sent", async () => {
    const input = z.object({ to: z.string().refine(async (to) => to.includes("@"), "no address") });
    const refused = client.enqueue(task("q", { input }), { to: "nobody" });
    await assert.rejects(refused, { name: "InvalidArgument", message: /to: no address/ });
  });

  const mistakes: [object, RegExp][] = [
    [{ jobId: "k" }, /no option jobId/],
    [{ delay: "3M" }, /not a duration/],
    [{ delay: Number.NaN }, /not a duration/],
    [{ delay: 1, dueTime: new Date() }, /not both/],
    [{ dueTime: new Date("never") }, /valid Date/],
    [{ priority: 1.5 }, /whole number/],
    [{ key: 81 }, /must be a string/],
    [{ key: "\ud83d" }, /surrogate/],
    [{ headers: new Map() }, /plain object/],
    [{ onConflict: "merge" }, /must be one of/],
    [{ requestId: "r" }, /give a key/],
  ];
  for (const [options, message] of mistakes) {
    it(`names a mistake in the options: ${message}`, async () => {
      const refused = client.enqueue("q", 1, options as TaskOptions);
      await assert.rejects(refused, { name: "InvalidArgument", message });
    });
  }

  it("refuses a field that an RPC does not have, at any depth", async () => {
    const filter = { queue: newQueue(), key_prefix: "old" };
    await assert.rejects(client.rpc("DeleteTasks", { filter }), /no field key_prefix/);
    const tasks = [{ queue: "q", key: "k", when: { delay: { seconds: 1n } } }];
    await assert.rejects(client.rpc("Enqueue", { tasks } as never), /must be { case, value }/);
  });

  it("names a mistake in the settings", async () => {
    await assert.rejects(new Client("http://127.0.0.1:1").get("q", "k"), /a host and a port/);
    await assert.rejects(new Client({ token: "a\nb" }).get("q", "k"), /printable/);
    await assert.rejects(new Client({ tlsCert: "c.pem" }).get("q", "k"), /both/);
    assert.throws(() => new Client({ timeout: 0 }), /above 0/);
  });
});
