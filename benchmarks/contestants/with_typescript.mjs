// shardq through the TypeScript SDK's client and worker, one handler call for each task.
import { Client, newTask, task, Worker } from "../../src/typescript/dist/node/index.js";
import { BATCH, main, QUEUE, TARGET } from "./protocol.mjs";

const bench = task(QUEUE);
const client = new Client(TARGET);

function* repeated(bodies, times) {
  while (times-- > 0) for (const body of bodies) yield newTask(bench, body);
}

await main({
  async work(note) {
    // As many tasks as the Python SDK's worker holds, with its prefetch.
    void new Worker(client).handle(bench, { concurrency: 2 * BATCH }, async (it) => note(it)).run();
  },

  connect: () => ({
    enqueue: (body, dueTime) => client.enqueue(bench, body, { dueTime }),
    enqueueBatches: (bodies, times) => client.enqueueMany(repeated(bodies, times)),
    async isEmpty() {
      const { stats } = await client.rpc("GetQueue", { name: QUEUE });
      return !stats.leased && !stats.due;
    },
  }),
});
