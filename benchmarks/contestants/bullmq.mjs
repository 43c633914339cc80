// BullMQ. It removes completed jobs, as its manual advises for production.
import { BATCH, main, QUEUE, requirePeer, sendSeveralAtOnce, TARGET } from "./protocol.mjs";

const { Queue, Worker } = requirePeer("bullmq");
const [host, port] = TARGET.split(":");
const connection = { host, port: Number(port) };

await main({
  work(note) {
    const options = { connection, concurrency: BATCH, removeOnComplete: { count: 0 } };
    return new Worker(QUEUE, async ({ data }) => note(data), options).waitUntilReady();
  },

  async connect() {
    const queue = new Queue(QUEUE, { connection });
    await queue.waitUntilReady();
    return {
      enqueue: (body, due) => queue.add("bench", body, due ? { delay: due - Date.now() } : {}),
      enqueueBatches(bodies, times) {
        const jobs = bodies.map((data) => ({ name: "bench", data }));
        return sendSeveralAtOnce(times, () => queue.addBulk(jobs));
      },
      isEmpty: async () => !(await queue.getJobCountByTypes("waiting", "active", "delayed")),
    };
  },
});
