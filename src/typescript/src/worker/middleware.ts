/** Runs a call inside the middleware of each of its tasks. */

import type { Middleware } from "./hooks.js";
import type { Job } from "./running-task.js";
import { asOutcome } from "./settlements.js";

/** Gives the outcome of each job, or throws that of all. */
export type CallHandler = (jobs: Job[]) => Promise<unknown[]>;

/**
 * Returns each job's outcome, and never throws. The handler is called once each task has either
 * come through or been turned away, so one that is turned away does not take its batch with it.
 */
export function callInMiddleware(jobs: Job[], middleware: Middleware[], call: CallHandler) {
  const admitted = new Map<Job, (outcomes: Promise<unknown>) => void>();
  const undecided = new Set(jobs);

  function arrive(job: Job): void {
    if (!undecided.delete(job) || undecided.size || !admitted.size) return;
    const batch = jobs.filter((each) => admitted.has(each));
    const outcomes = call(batch);
    for (const [index, each] of batch.entries()) {
      admitted.get(each)?.(outcomes.then((all) => all[index]));
    }
  }

  async function around(job: Job): Promise<unknown> {
    let outcome: Promise<unknown> | undefined;
    async function enter(depth: number): Promise<void> {
      const layer = middleware[depth];
      if (!layer) {
        outcome = new Promise((resolve) => admitted.set(job, resolve));
        arrive(job);
        await outcome;
        return;
      }
      let inner: Promise<void> | undefined;
      await layer(job.task, () => {
        if (inner) throw new Error("a middleware called next() twice");
        inner = enter(depth + 1);
        // It is awaited below, even if the middleware forgets to.
        inner.catch(() => {});
        return inner;
      });
      if (!inner)
        throw new Error("a middleware returned without calling next(); call it, or throw");
      await inner;
    }
    try {
      await enter(0);
      return await outcome;
    } catch (error) {
      arrive(job);
      return asOutcome(error);
    }
  }

  return Promise.all(jobs.map(around));
}
