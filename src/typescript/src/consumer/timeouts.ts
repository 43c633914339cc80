/** Times one handler's calls. It does not depend on the event loop that they may be blocking. */

import type { Delivery } from "./delivery.js";

export class Timeouts {
  readonly #timeout: number;
  // Both are in the order of their times.
  readonly #deadlines = new Map<Delivery, number>();
  // Those that have timed out, until the application's thread has heard of it.
  readonly #overdue = new Map<number, { delivery: Delivery; since: number }>();

  constructor(timeout: number) {
    this.#timeout = timeout;
  }

  begin(delivery: Delivery, now: number): void {
    this.#deadlines.set(delivery, now + this.#timeout);
  }

  end(delivery: Delivery): void {
    this.#deadlines.delete(delivery);
  }

  takeOverdue(now: number): Delivery[] {
    const late = [];
    for (const [delivery, deadline] of this.#deadlines) {
      if (deadline > now) break;
      this.#deadlines.delete(delivery);
      if (delivery.action) continue;
      this.#overdue.set(delivery.id, { delivery, since: now });
      late.push(delivery);
    }
    return late;
  }

  /** Until then it keeps its place, so that a blocked event loop is not given its retry. */
  isUnheard(id: number): boolean {
    return this.#overdue.has(id);
  }

  /** Returns the delivery if it was overdue. */
  acknowledge(id: number): Delivery | undefined {
    const overdue = this.#overdue.get(id);
    if (overdue) this.#overdue.delete(id);
    return overdue?.delivery;
  }

  /** For how long a call that has timed out has gone on blocking the event loop. */
  blockedFor(now: number): number {
    for (const { since } of this.#overdue.values()) return now - since;
    return 0;
  }
}
