import { after, before, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, type TaskHandle, Worker, type WorkerOptions } from "shardq";
import { startCluster, type TestCluster } from "shardq/testing";

export let cluster: TestCluster;
export let client: Client;

before(async () => {
  cluster = await startCluster({ shards: 2 });
  client = cluster.client;
});
after(() => cluster.stop());

export const newQueue = () => `q${crypto.randomUUID().slice(0, 13)}`;

/** Runs a worker until the test ends. */
export function work(
  test: TestContext,
  setUp: (worker: Worker) => unknown,
  { client: own = client, ...more }: WorkerOptions & { client?: Client } = {},
) {
  const log: string[] = [];
  const note = (line: string) => void log.push(line);
  const logger = { info: note, warn: note, error: note };
  const worker = new Worker(own, { logger, handleSignals: false, grace: 0, ...more });
  setUp(worker);
  const running = worker.run();
  test.after(() => {
    worker.stop({ abandon: true });
    return running;
  });
  return { worker, running, log };
}

export async function eventually<T>(look: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const deadline = performance.now() + 60_000; performance.now() < deadline; await sleep(20)) {
    const seen = await look();
    if (seen) return seen;
  }
  throw new Error(`this never held: ${look}`);
}

export function reaches(handle: TaskHandle, state: string) {
  return eventually(async () => {
    const task = await handle.get();
    return task.state === state ? task : undefined;
  });
}

export function block(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export function aborted(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => signal.addEventListener("abort", () => resolve(signal.reason)));
}
