/** Bounds one handler's calls that have timed out and run on, since nothing can stop them. */

import type { HandlerTerms } from "../consumer/messages.js";
import { ResourceExhausted } from "../errors.js";
import type { Job } from "./running-task.js";

const ALWAYS_ALLOWED = 32;
const PATIENCE_MS = 10_000;

export interface OverrunOwner {
  pause(cause: string): void;
  resume(): void;
  giveUp(error: Error): void;
}

/** A call is known by its first job. */
export class Overruns {
  readonly #terms: HandlerTerms;
  readonly #owner: OverrunOwner;
  readonly #inTime = new Set<Job>();
  readonly #late = new Set<Job>();
  // It runs for as long as the handler is paused.
  #patience: NodeJS.Timeout | undefined;

  constructor(terms: HandlerTerms, owner: OverrunOwner) {
    this.#terms = terms;
    this.#owner = owner;
  }

  onBegan(job: Job): void {
    this.#inTime.add(job);
  }

  onTimedOut(job: Job): void {
    if (this.#inTime.delete(job)) this.#late.add(job);
    if (this.#patience || !this.#areTooMany) return;
    const cause = () =>
      `${this.#late.size} calls for ${this.#terms.queue} have timed out and not returned; ` +
      "pass task.signal to what the handler awaits";
    const giveUp = () => this.#owner.giveUp(new ResourceExhausted(cause()));
    this.#patience = setTimeout(giveUp, PATIENCE_MS).unref();
    this.#owner.pause(cause());
  }

  onReturned(job: Job): void {
    this.#inTime.delete(job);
    if (!this.#late.delete(job) || !this.#patience) return;
    if (this.#areTooMany) {
      this.#patience.refresh();
    } else {
      clearTimeout(this.#patience);
      this.#patience = undefined;
      this.#owner.resume();
    }
  }

  get #areTooMany(): boolean {
    return this.#late.size > Math.max(ALWAYS_ALLOWED, this.#terms.concurrency);
  }
}
