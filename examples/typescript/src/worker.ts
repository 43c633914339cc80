// Handles the tasks of some queues until SIGTERM or Ctrl-C.
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { PullRequest, type PullResponse } from "../gen/shardq/v1/task_service.js";
import { isRefusal, Lease } from "./lease.js";
import { connect, metadata } from "./router.js";

const CONCURRENCY = 10;

const queues = process.argv.slice(2);
const graceSeconds = Number(process.env.GRACE_SECONDS || 20);
if (queues.length === 0 || Number.isNaN(graceSeconds)) {
  console.error("usage: [GRACE_SECONDS=20] worker QUEUE...");
  process.exit(2);
}
const client = connect();
const running = new Set<Lease>();
let stopping = false;

// `changed` resolves when a task ends or a signal arrives.
let notify = () => {};
const changed = () => new Promise<void>((resolve) => (notify = resolve));

/** Gives true once another task may start, or false once the worker is stopping. */
async function waitForRoom(): Promise<boolean> {
  while (running.size === CONCURRENCY && !stopping) await changed();
  return !stopping;
}

/** Asks one stream for as many tasks as can start, again and again. */
async function pull(): Promise<void> {
  const stream = client.pull(metadata);
  const ask = () =>
    stream.write(
      PullRequest.create({
        queues,
        worker: `${process.pid}@${hostname()}`,
        maxTasks: CONCURRENCY - running.size,
        wait: { seconds: 1 },
        releaseOnDisconnect: true,
      }),
    );
  try {
    ask();
    // A stop lets the open request finish, since cancelling it could lose a delivery.
    for await (const { tasks } of stream as AsyncIterable<PullResponse>) {
      for (const task of tasks) {
        const lease = new Lease(client, task);
        if (stopping) lease.abandon();
        running.add(lease);
        void lease.run().finally(() => {
          running.delete(lease);
          notify();
        });
      }
      if (!(await waitForRoom())) return;
      ask();
    }
  } finally {
    stream.cancel();
  }
}

for (const signal of ["SIGTERM", "SIGINT"]) {
  process.on(signal, () => {
    stopping = true;
    notify();
  });
}

while (await waitForRoom()) {
  try {
    await pull();
  } catch (error) {
    if (isRefusal(error)) {
      console.error(String(error));
      process.exitCode = 1;
      break;
    }
    console.error(`reconnecting: ${error}`);
    await sleep(1000);
  }
}

console.error("stopping");
setTimeout(() => running.forEach((lease) => lease.abandon()), graceSeconds * 1000).unref();
while (running.size > 0) await changed();
// Whatever a handler left open must not keep the process alive.
process.exit();
