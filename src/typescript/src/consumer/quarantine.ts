/** Runs a task that may be killing its workers by itself, so that no other loses an attempt. */

import { nameOf } from "../model/task.js";
import type { Numbered } from "../values/numbered.js";
import { sleep } from "../values/timers.js";
import type { Delivery } from "./delivery.js";
import type { Log } from "./messages.js";

// The longest that the worker stands still: first for the others to end, then for the suspect.
const LONGEST_PAUSE_MS = 10_000;
const POLL_MS = 5;

/** What it needs of an intake. */
interface Pausable {
  readonly held: Numbered<Delivery>;
  readonly puller: { readonly unanswered: number };
  pause(): void;
  resume(): void;
  release(deliveries: Delivery[]): unknown;
  handOver(deliveries: Delivery[], mayWait: boolean): void;
}

/**
 * After one lapse a task's worker was probably just killed, and speed matters more than caution.
 * That holds only if the task has another attempt to lose.
 */
export function isSuspect(delivery: Delivery): boolean {
  if (!delivery.hadLapsed) return false;
  const { attempt, lastAttempt } = delivery.decode();
  return attempt >= 3 || lastAttempt;
}

export class Quarantine {
  isStopping = false;
  readonly #intakes: readonly Pausable[];
  readonly #log: Log;

  constructor(intakes: readonly Pausable[], log: Log) {
    this.#intakes = intakes;
    this.#log = log;
  }

  /** Every intake is paused meanwhile, so there is one suspect at a time. */
  async runAlone(intake: Pausable, suspect: Delivery): Promise<void> {
    this.#log("warn", `${nameOf(suspect.decode())} outlived its last worker; it runs alone`);
    for (const each of this.#intakes) each.pause();
    const isIdle = (each: Pausable) =>
      !each.puller.unanswered && each.held.size <= (each === intake ? 1 : 0);
    await until(() => this.isStopping || this.#intakes.every(isIdle));
    if (this.isStopping || suspect.action || suspect.isCancelled || suspect.isLost) {
      intake.release([suspect]);
    } else {
      intake.handOver([suspect], false);
    }
    await until(() => !intake.held.has(suspect.id));
    for (const each of this.#intakes) each.resume();
  }
}

async function until(holds: () => boolean): Promise<void> {
  const deadline = performance.now() + LONGEST_PAUSE_MS;
  while (!holds() && performance.now() < deadline) await sleep(POLL_MS);
}
