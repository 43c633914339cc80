/** One handler on the application's thread: it begins the calls, and reports how they end. */

import { setImmediate as nextLoopTurn } from "node:timers/promises";
import { RELEASE } from "../consumer/actions.js";
import type { FromConsumer, Interruption, Settled, ToConsumer } from "../consumer/messages.js";
import { FailedPrecondition, InvalidArgument, messageOf, withReason } from "../errors.js";
import { MAX_PROGRESS_BYTES } from "../limits.js";
import { Fail, Retry } from "../model/outcomes.js";
import { nameOf } from "../model/task.js";
import { encodeJson } from "../values/json.js";
import { Numbered } from "../values/numbered.js";
import { Emitter } from "./emitter.js";
import { type Handler, perform } from "./handler.js";
import type { Listeners, Logger, Middleware } from "./hooks.js";
import { Overruns } from "./overruns.js";
import { Job, type Reporter } from "./running-task.js";
import { type Decision, describe } from "./settlements.js";

// Calls are begun for so long at a time. The event loop then gets a turn.
const SLICE_MS = 10;
const CALLS_IN_A_ROW = 32;

/** A tick that a microtask asks for comes after all microtasks, also those that follow from it. */
function microtasksDrained(): Promise<void> {
  return new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
}

export interface Surroundings {
  middleware: Middleware[];
  listeners: Listeners;
  logger: Logger;
  post(message: ToConsumer): void;
  /** Stops the worker, whose run then fails. */
  giveUp(error: Error): void;
}

export class Runner implements Reporter {
  readonly #index: number;
  readonly #handler: Handler;
  readonly #around: Surroundings;
  // Those whose end the consumer waits for; and those whose settlement the listeners wait for.
  readonly #open = new Numbered<Job>();
  readonly #unsettled = new Numbered<Job>();
  readonly #overruns: Overruns;
  #waiting: Job[][] = [];
  #ended: Extract<ToConsumer, { kind: "ended" }> | undefined;
  #isBeginning = false;
  #isStopping = false;
  #calls = 0;

  constructor(index: number, handler: Handler, around: Surroundings) {
    this.#index = index;
    this.#handler = handler;
    this.#around = around;
    this.#overruns = new Overruns(handler.terms, {
      pause(cause) {
        around.post({ kind: "pause", handler: index });
        around.logger.warn(`a handler takes no more tasks for now, as ${cause}`);
      },
      resume: () => around.post({ kind: "resume", handler: index }),
      giveUp: around.giveUp,
    });
  }

  /** Also the calls that were interrupted, and have not returned. */
  get calls(): number {
    return this.#calls;
  }

  onTasks({ ids, data, ends }: Extract<FromConsumer, { kind: "tasks" }>): void {
    const { definition, terms } = this.#handler;
    const jobs = ids.map((id, at) => {
      return new Job(id, data, ends[at - 1] ?? 0, ends[at] ?? 0, definition, this);
    });
    for (const job of jobs) this.#open.add(job);
    for (let at = 0; at < jobs.length; at += terms.batchSize) {
      this.#waiting.push(jobs.slice(at, at + terms.batchSize));
    }
    if (!this.#isBeginning) void this.#beginWaiting();
  }

  onInterrupt(ids: number[], why: Interruption): void {
    for (const id of ids) {
      const job = this.#open.get(id);
      job?.interrupt(why);
      if (!job || why !== "timed_out") continue;
      this.#overruns.onTimedOut(job);
      // The consumer has settled it, and waits to hear that the event loop is running.
      this.#end(job, RELEASE);
    }
  }

  onSettled(all: Settled[]): void {
    for (const settled of all) {
      const job = this.#unsettled.get(settled.id);
      this.#unsettled.delete(settled.id);
      if (job) this.#around.listeners.tell(job, settled);
    }
  }

  /** What has not begun goes back. */
  stop(): void {
    this.#isStopping = true;
  }

  /** The consumer has ended, so no lease is kept any more. */
  close(): void {
    for (const job of this.#open.values()) job.interrupt("lease_lost");
    for (const job of this.#unsettled.values()) this.#around.listeners.tell(job);
  }

  progress(job: Job, value: unknown): void {
    try {
      const data = encodeJson(value, "the progress");
      if (data.length > MAX_PROGRESS_BYTES) {
        throw new InvalidArgument(`it is ${data.length} bytes, over the limit of 4 KiB`);
      }
      this.#around.post({ kind: "progress", handler: this.#index, id: job.id, data: data.slice() });
    } catch (error) {
      if (job.hasWarned) return;
      job.hasWarned = true;
      this.#around.logger.warn(`a report of ${nameOf(job.task)} is dropped: ${messageOf(error)}`);
    }
  }

  emit(job: Job, value: unknown): Promise<void> {
    if (job.interruption) return Promise.resolve();
    if (!this.#open.has(job.id)) {
      this.#around.logger.warn(
        `output of ${nameOf(job.task)} is dropped: its handler has returned`,
      );
      return Promise.resolve();
    }
    job.emitter ??= new Emitter((data, wantsDrained) => {
      this.#around.post({ kind: "output", handler: this.#index, id: job.id, data, wantsDrained });
    });
    if (!job.emitter.refusal) return job.emitter.emit(value);
    this.#around.post({ kind: "refusalHeard", handler: this.#index, id: job.id });
    throw job.emitter.refusal;
  }

  onOutputRefused({ id, error, reason }: Extract<FromConsumer, { kind: "outputRefused" }>): void {
    const emitter = this.#open.get(id)?.emitter;
    if (emitter) emitter.refusal = withReason(new FailedPrecondition(error), reason);
  }

  onDrained(id: number): void {
    this.#open.get(id)?.emitter?.onDrained();
  }

  async #beginWaiting(): Promise<void> {
    this.#isBeginning = true;
    let begun = 0;
    let sliceEnds = performance.now() + SLICE_MS;
    while (this.#waiting.length) {
      for (const jobs of this.#waiting.splice(0)) {
        void this.#call(jobs);
        // Calls that wait for nothing end now. Then none can be blocked past its time-out by the
        // next, and what they allocate is still young when it is freed.
        if (this.#handler.terms.timeout || ++begun % CALLS_IN_A_ROW === 0) {
          await microtasksDrained();
        }
        if (performance.now() < sliceEnds) continue;
        // The first turn may end before messages and signals are read.
        await nextLoopTurn();
        await nextLoopTurn();
        sliceEnds = performance.now() + SLICE_MS;
      }
    }
    this.#isBeginning = false;
  }

  async #call(delivered: Job[]): Promise<void> {
    const { middleware, listeners, post } = this.#around;
    const jobs = delivered.filter((job) => {
      const isWanted = !job.interruption && !this.#isStopping;
      if (!isWanted) this.#end(job, RELEASE);
      return isWanted;
    });
    const first = jobs[0];
    if (!first) return;
    if (listeners.exist) for (const job of jobs) this.#unsettled.add(job);
    if (this.#handler.terms.timeout) {
      this.#overruns.onBegan(first);
      post({ kind: "began", handler: this.#index, ids: jobs.map(({ id }) => id) });
    }
    this.#calls++;
    const decisions = await perform(this.#handler, jobs, middleware);
    this.#calls--;
    jobs.forEach((job, index) => {
      const { action, failure } = decisions[index] as Decision;
      this.#end(job, action);
      if (failure && !job.interruption) this.#noteFailure(job, failure);
    });
    if (!this.#handler.terms.timeout) return;
    this.#overruns.onReturned(first);
    // The consumer's clock runs on, even if the event loop is blocked before its next turn.
    this.#report();
  }

  #noteFailure(job: Job, error: Error): void {
    job.failure = { error, permanent: error instanceof Fail };
    const { task } = job;
    const what = `${nameOf(task)} failed on attempt ${task.attempt}`;
    if (error instanceof Retry) this.#around.logger.info(`${what}: ${error.message}`);
    else this.#around.logger.warn(`${what}: ${describe(error)}`);
  }

  #end(job: Job, action: Uint8Array | undefined): void {
    if (!this.#open.delete(job.id)) return;
    job.emitter?.onDrained();
    if (!this.#ended) {
      this.#ended = { kind: "ended", handler: this.#index, ids: [], actions: [] };
      setImmediate(() => this.#report());
    }
    this.#ended.ids.push(job.id);
    this.#ended.actions.push(action);
  }

  #report(): void {
    if (this.#ended) this.#around.post(this.#ended);
    this.#ended = undefined;
  }
}
