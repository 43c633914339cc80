/** One handler's deliveries: how many more it has room for, and which may begin. No I/O. */

import { MAX_BATCH } from "../limits.js";
import { Numbered } from "../values/numbered.js";
import type { Delivery } from "./delivery.js";
import type { HandlerTerms } from "./messages.js";

// Finished tasks that the cluster has not heard of. Each may be run again, so few may pile up.
const MOST_UNREPORTED = 1000;
const MOST_UNREPORTED_BYTES = 256 << 20;

export class Places {
  /** Every delivery whose lease must be kept, by its number. */
  readonly held = new Numbered<Delivery>();
  readonly #terms: HandlerTerms;
  #calls = 0;
  #unreported = 0;
  #unreportedBytes = 0;
  // Those that wait for their batch to fill.
  #gathering: Delivery[] = [];

  constructor(terms: HandlerTerms) {
    this.#terms = terms;
  }

  /** When the batch that is being gathered must begin. */
  get gathersUntil(): number | undefined {
    const first = this.#gathering[0];
    return first && first.receivedAt + this.#terms.batchWait;
  }

  /** How many more tasks the free calls can take. */
  startable(): number {
    const { concurrency, batchSize } = this.#terms;
    return (concurrency - this.#calls) * batchSize - this.#gathering.length;
  }

  room(): number {
    const isFull =
      this.#unreported >= MOST_UNREPORTED || this.#unreportedBytes >= MOST_UNREPORTED_BYTES;
    return isFull ? 0 : Math.min(this.startable(), MAX_BATCH);
  }

  /** Returns those that begin now: whole batches, and a short one unless it may wait. */
  gather(arrived: Delivery[], mayWait: boolean): Delivery[] {
    const ready = this.#gathering.concat(arrived);
    const { batchSize } = this.#terms;
    this.#gathering = mayWait ? ready.splice(ready.length - (ready.length % batchSize)) : [];
    let call = { tasks: batchSize };
    for (const delivery of ready) {
      if (call.tasks === batchSize) {
        call = { tasks: 0 };
        this.#calls++;
      }
      call.tasks++;
      delivery.call = call;
    }
    return ready;
  }

  removeGathering(isUnwanted: (delivery: Delivery) => boolean): Delivery[] {
    const unwanted = this.#gathering.filter(isUnwanted);
    this.#gathering = this.#gathering.filter((delivery) => !isUnwanted(delivery));
    return unwanted;
  }

  /** A settlement that has to be repeated keeps its lease, but does not hold up new tasks. */
  vacate(delivery: Delivery): void {
    if (!delivery.call) return;
    if (--delivery.call.tasks === 0) this.#calls--;
    delivery.call = undefined;
    if (!this.held.has(delivery.id)) return;
    delivery.unreportedBytes = delivery.size + (delivery.action?.length ?? 0);
    this.#unreported++;
    this.#unreportedBytes += delivery.unreportedBytes;
  }

  forget(delivery: Delivery): void {
    if (!this.held.delete(delivery.id) || !delivery.unreportedBytes) return;
    this.#unreported--;
    this.#unreportedBytes -= delivery.unreportedBytes;
  }
}
