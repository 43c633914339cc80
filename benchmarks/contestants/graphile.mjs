// graphile-worker with a local queue and batched completion.
import { main, requirePeer, sendSeveralAtOnce, TARGET } from "./protocol.mjs";

const { Logger, makeWorkerUtils, run } = requirePeer("graphile-worker");
const shared = { connectionString: TARGET, logger: new Logger(() => () => {}) };

await main({
  work(note) {
    const worker = {
      concurrentJobs: 24,
      maxPoolSize: 25,
      localQueue: { size: 1000 },
      pollInterval: 100,
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    };
    return run({ ...shared, taskList: { bench: note }, preset: { worker } });
  },

  async connect() {
    const utils = await makeWorkerUtils(shared);
    const left = "SELECT FROM graphile_worker._private_jobs LIMIT 1";
    return {
      setup: () => utils.migrate(),
      enqueue: (body, runAt) => utils.addJob("bench", body, runAt ? { runAt } : {}),
      enqueueBatches(bodies, times) {
        const jobs = bodies.map((payload) => ({ identifier: "bench", payload }));
        return sendSeveralAtOnce(times, () => utils.addJobs(jobs));
      },
      isEmpty: async () => !(await utils.withPgClient((client) => client.query(left))).rowCount,
    };
  },
});
