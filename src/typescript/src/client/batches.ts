/** Takes tasks from any iterable, and hands them on in batches: in order and in bounded memory. */

import { ShardqError } from "../errors.js";
import type { NewTask as NewTaskMessage } from "../gen/shardq/v1/task_pb.js";
import { BATCH_BYTES, BATCH_TASKS } from "../limits.js";
import { type NewTask, sizeOf, toMessage } from "../model/new-task.js";
import { reword } from "../protocol/statuses.js";
import { sleep } from "../values/timers.js";

// A source that trickles does not keep its tasks waiting for a full batch.
const LINGER_MS = 100;

export type NewTasks = Iterable<NewTask> | AsyncIterable<NewTask>;

/**
 * One batch is sent at a time, while the next is gathered. If the source throws, or gives a task
 * that cannot be encoded, the tasks before it are sent first.
 */
export async function sendInBatches(
  source: NewTasks,
  send: (batch: NewTaskMessage[]) => Promise<void>,
): Promise<void> {
  let batch: NewTaskMessage[] = [];
  let size = 0;
  let count = 0;
  let sending = Promise.resolve();
  let hasFailed = false;
  let linger: ReturnType<typeof setTimeout> | undefined;

  function flush(): void {
    const full = batch;
    batch = [];
    size = 0;
    clearTimeout(linger);
    if (full.length) sending = sending.then(() => send(full));
    sending.catch(() => {
      hasFailed = true;
    });
  }

  /** Until then the batch grows, and holds up the source once it is full. */
  function flushWhenIdle(): void {
    const lingering = batch;
    sending.then(
      () => batch === lingering && flush(),
      () => {},
    );
  }

  try {
    for await (const task of source) {
      if (hasFailed) break;
      let message: NewTaskMessage;
      try {
        const encoded = toMessage(task);
        message = encoded instanceof Promise ? await encoded : encoded;
      } catch (error) {
        throw atIndex(error, count);
      }
      count++;
      size += sizeOf(message);
      if (batch.push(message) === 1) linger = setTimeout(flushWhenIdle, LINGER_MS);
      if (batch.length < BATCH_TASKS && size < BATCH_BYTES) continue;
      const earlier = sending;
      flush();
      await earlier;
      // The batch must reach the socket before the next one takes the event loop.
      await sleep(0);
    }
  } finally {
    flush();
    await sending;
  }
}

function atIndex(error: unknown, index: number): unknown {
  if (error instanceof ShardqError) {
    error.index = index;
    reword(error, `tasks[${index}]: ${error.message}`);
  }
  return error;
}
