/** Calls a user's function for some tasks, and turns whatever happens into decisions. */

import type { HandlerTerms } from "../consumer/messages.js";
import { DecodeError } from "../errors.js";
import type { TaskDefinition } from "../model/definition.js";
import { Fail } from "../model/outcomes.js";
import { isTracing, processing, recordFailure } from "../model/tracing.js";
import { decode } from "../values/schemas.js";
import type { Middleware } from "./hooks.js";
import { type CallHandler, callInMiddleware } from "./middleware.js";
import type { Job, RunningTask } from "./running-task.js";
import { asOutcome, type Decision, decide, isOutcome, Unreadable } from "./settlements.js";

const BARE_COMPLETION: Decision = {};

export interface Handler {
  definition: TaskDefinition;
  terms: HandlerTerms;
  call: CallHandler;
}

export function forOneTask(handle: (input: unknown, task: RunningTask) => unknown): CallHandler {
  return async (jobs) => {
    const { input, task } = jobs[0] as Job;
    return [await handle(input, task)];
  };
}

export function forBatch(handle: (tasks: RunningTask[]) => unknown): CallHandler {
  return async (jobs) => {
    const returned = await handle(jobs.map(({ task }) => task));
    if (Array.isArray(returned) && returned.length === jobs.length) return returned;
    const mistake = "a batch handler must return nothing, an outcome, or one result for each task";
    const forAll = returned === undefined || isOutcome(returned) ? returned : new Fail(mistake);
    return jobs.map(() => forAll);
  };
}

/** Gives a decision for each job, and never throws. */
export function perform(handler: Handler, jobs: Job[], middleware: Middleware[]) {
  if (!isTracing()) return decideAll(handler, jobs, middleware);
  const messages = jobs.map(({ task }) => task.message);
  return processing(messages, async (span) => {
    const decisions = await decideAll(handler, jobs, middleware);
    const failure = decisions.find((decision) => decision.failure)?.failure;
    if (failure) recordFailure(span, failure);
    return decisions;
  });
}

async function decideAll({ definition, call }: Handler, jobs: Job[], middleware: Middleware[]) {
  let unread: Map<Job, unknown> | undefined;
  for (const job of jobs) {
    try {
      const input = decode(job.payload, "the payload", definition.input);
      job.input = input instanceof Promise ? await input : input;
    } catch (error) {
      // A schema that throws has a fault of its own, which may pass.
      const isUnfit = error instanceof DecodeError;
      unread ??= new Map();
      unread.set(job, isUnfit ? new Unreadable(error.message, { cause: error }) : asOutcome(error));
    }
  }
  const read = unread ? jobs.filter((job) => !unread.has(job)) : jobs;
  let outcomes: unknown[] = [];
  try {
    if (read.length) {
      outcomes = await (middleware.length ? callInMiddleware(read, middleware, call) : call(read));
    }
  } catch (error) {
    outcomes = read.map(() => asOutcome(error));
  }
  const decisions: Decision[] = [];
  let next = 0;
  for (const job of jobs) {
    const outcome = unread?.get(job) ?? outcomes[next++];
    const isBare = outcome === undefined && !definition.output;
    decisions.push(isBare ? BARE_COMPLETION : await decide(outcome, definition));
  }
  return decisions;
}
