// Compiled and never run. The build fails if a line that is marked does compile.
import type pg from "pg";
import { bytes, type Client, Done, Fail, newTask, RunAgain, task, type Worker } from "shardq";
import { z } from "zod";

const send = task("mail.send", { input: z.object({ to: z.string() }), output: z.number() });
const dated = task("dated", {
  input: z.string().transform((text) => new Date(text)),
  output: z.string().transform((text) => text.length),
});
const unchecked = task<{ id: number }, string>("unchecked");

export async function producing(client: Client, pool: pg.Pool, one: pg.PoolClient) {
  (await (await client.enqueue(send, { to: "a" })).result()) satisfies number;
  (await client.call(dated, "2030")) satisfies number;
  (await client.call(unchecked, { id: 1 })) satisfies string;
  (await client.get(send, "k")).payload.to satisfies string;
  (await client.rpc("GetQueue", { name: "q" })).stats?.pending satisfies bigint | undefined;
  await client.cancel(send, "k");
  await client.within(one).enqueue(send, { to: "a" });
  // @ts-expect-error
  await client.enqueue(send, { to: 1 });
  // @ts-expect-error
  await client.enqueue(send, {});
  // @ts-expect-error
  await client.enqueue(unchecked, { id: "1" });
  // @ts-expect-error
  await client.enqueue(dated, new Date());
  // @ts-expect-error
  await client.enqueue(task("raw", { input: bytes }), "text");
  // @ts-expect-error
  await client.enqueue(send, { to: "a" }, { jobId: "k" });
  // @ts-expect-error
  (await client.call(send, { to: "a" })) satisfies string;
  // @ts-expect-error
  await client.within(one).enqueue(send, { to: 1 });
  // @ts-expect-error
  client.within(pool);
  // @ts-expect-error
  newTask(send, { to: 1 });
  // @ts-expect-error
  await client.rpc("GetQueue", { queue: "q" });
  // @ts-expect-error
  await client.rpc("Subscribe", {});
}

export function working(worker: Worker) {
  worker.handle(send, async ({ to }) => (to ? to.length : new Fail("nobody")));
  worker.handle(send, () => new Done(1));
  worker.handle(send, () => new RunAgain({ input: { to: "b" } }));
  worker.handle(dated, { concurrency: 2 }, (date) => date.toISOString());
  worker.handle("anything", async () => {});
  worker.handleBatch("anything", { batchSize: 2 }, async () => {});
  worker.handleBatch(send, { batchSize: 2 }, (tasks) => tasks.map(({ input }) => input.to.length));
  // @ts-expect-error
  worker.handle(send, async () => "text");
  // @ts-expect-error
  worker.handle(send, async () => {});
  // @ts-expect-error
  worker.handle(send, () => ({}));
  // @ts-expect-error
  worker.handle(send, () => new Done("text"));
  // @ts-expect-error
  worker.handle(send, () => new RunAgain({ input: { to: 1 } }));
  // @ts-expect-error
  worker.handle(send, ({ from }) => from.length);
  // @ts-expect-error
  worker.handleBatch(send, { batchSize: 2 }, async () => {});
}
