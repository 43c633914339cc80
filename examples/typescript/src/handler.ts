import { setTimeout as sleep } from "node:timers/promises";
import type { Task } from "../gen/shardq/v1/task.js";

/**
 * The work: replace it with yours. It should end soon after `signal` aborts.
 * Give CPU-bound work to a worker thread, since a blocked event loop extends no leases.
 */
export async function handle(task: Task, signal: AbortSignal): Promise<unknown> {
  if (task.payload.length === 0) throw new Error("the payload is empty");
  await sleep(Number(task.headers["sleep-ms"] ?? 0), null, { signal });
  return { worker: "typescript", echo: JSON.parse(task.payload.toString()) };
}
