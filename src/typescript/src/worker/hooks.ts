/** What an application adds around every handler of a worker. */

import type { Settled } from "../consumer/messages.js";
import { messageOf } from "../errors.js";
import { SettleOutcome } from "../gen/shardq/v1/task_pb.js";
import { Fail, Retry } from "../model/outcomes.js";
import { nameOf, type Word, wordOf } from "../model/task.js";
import { Interrupted, type Job, type RunningTask } from "./running-task.js";

/** `console` is one, and so are the loggers of pino and winston. */
export interface Logger {
  info(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

/** It must await `next`, or throw. It may replace the handler's error, but cannot swallow it. */
export type Middleware = (task: RunningTask, next: () => Promise<void>) => unknown;

/** `final` says that the task is dead. */
export type FailureHook = (task: RunningTask, error: Error, final: boolean) => unknown;

/** `answer` is `"applied"` if the cluster has committed the attempt's outcome. */
export type SettledHook = (task: RunningTask, answer: Word<typeof SettleOutcome>) => unknown;

export interface Hooks {
  middleware: Middleware[];
  onFailure: FailureHook[];
  onSettled: SettledHook[];
}

/** Calls the hooks that follow an attempt. One that throws is logged, and changes nothing. */
export class Listeners {
  readonly pending = new Set<Promise<unknown>>();
  readonly #hooks: Hooks;
  readonly #logger: Logger;

  constructor(hooks: Hooks, logger: Logger) {
    this.#hooks = hooks;
    this.#logger = logger;
  }

  get exist(): boolean {
    return this.#hooks.onFailure.length + this.#hooks.onSettled.length > 0;
  }

  /** Without `settled`, the worker has stopped before the cluster answered. */
  tell(job: Job, settled?: Settled): void {
    const { task } = job;
    if (settled) {
      const answer = wordOf(SettleOutcome, settled.outcome);
      for (const hook of this.#hooks.onSettled) this.#call(task, async () => hook(task, answer));
    }
    const failure = failureOf(job, settled);
    if (!failure) return;
    const final = isFinal(task, failure.permanent, settled);
    for (const hook of this.#hooks.onFailure) {
      this.#call(task, async () => hook(task, failure.error, final));
    }
  }

  #call(task: RunningTask, hook: () => Promise<unknown>): void {
    const called = hook()
      .catch((error) => {
        this.#logger.error(
          `a hook failed for ${nameOf(task)}: ${error?.stack ?? messageOf(error)}`,
        );
      })
      .finally(() => this.pending.delete(called));
    this.pending.add(called);
  }
}

function failureOf(job: Job, settled: Settled | undefined): Job["failure"] {
  if (!settled?.overruled) return job.failure;
  const { error, permanent, timedOut } = settled.overruled;
  if (timedOut) return { error: new Interrupted("timed_out"), permanent };
  return { error: permanent ? new Fail(error) : new Retry(error), permanent };
}

/** A lease that had lapsed has cost its attempt too. A repeat is stale if the first try applied. */
function isFinal(task: RunningTask, isPermanent: boolean, settled: Settled | undefined): boolean {
  if (settled?.outcome === SettleOutcome.CANCELLED) return false;
  const hasApplied = settled?.outcome === SettleOutcome.APPLIED || settled?.wasRepeated === true;
  return task.isLastAttempt || (isPermanent && hasApplied);
}
