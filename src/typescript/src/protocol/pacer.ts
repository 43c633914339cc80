/** Lets items gather while earlier batches are in flight. An idle sender adds no delay. */

import { BATCH_BYTES, BATCH_TASKS } from "../limits.js";
import { settlesWithin } from "../values/timers.js";

const BATCHES_IN_FLIGHT = 2;
// A request that waits for a shard that is down holds up the next for no longer than this.
const STRAGGLER_MS = 50;

export class Pacer<Item> {
  readonly #send: (items: Item[]) => Promise<void>;
  #waiting: Item[] = [];
  #inFlight = 0;
  #isScheduled = false;

  /** `send` must not reject. */
  constructor(send: (items: Item[]) => Promise<void>) {
    this.#send = send;
  }

  add(item: Item): void {
    this.#waiting.push(item);
    this.#schedule();
  }

  #schedule(): void {
    if (this.#isScheduled || !this.#waiting.length || this.#inFlight >= BATCHES_IN_FLIGHT) return;
    this.#isScheduled = true;
    // All that this turn of the event loop adds goes together.
    setImmediate(() => void this.#flush());
  }

  async #flush(): Promise<void> {
    const items = this.#waiting;
    this.#waiting = [];
    this.#isScheduled = false;
    this.#inFlight++;
    const sent = this.#send(items);
    await settlesWithin(sent, STRAGGLER_MS);
    this.#inFlight--;
    this.#schedule();
    await sent;
  }
}

/** Cuts where a batch would pass the SDK's own limits. */
export function inBatches<Item>(items: Item[], sizeOf: (item: Item) => number): Item[][] {
  const batches: Item[][] = [];
  let batch: Item[] = [];
  let size = 0;
  for (const item of items) {
    const own = sizeOf(item);
    if (!batch.length || batch.length === BATCH_TASKS || size + own > BATCH_BYTES) {
      batch = [];
      size = 0;
      batches.push(batch);
    }
    batch.push(item);
    size += own;
  }
  return batches;
}
