/** What a handler returned or threw, as the settlement that says so. */

import { types } from "node:util";
import { type Action, serialize } from "../consumer/actions.js";
import { InvalidArgument, messageOf } from "../errors.js";
import { MAX_BATCH, MAX_ERROR_BYTES } from "../limits.js";
import type { TaskDefinition } from "../model/definition.js";
import { toMessage, toWhen } from "../model/new-task.js";
import { Done, Fail, NotNow, Park, Retry, RunAgain } from "../model/outcomes.js";
import { isTracing, stampTrace } from "../model/tracing.js";
import { checkedHeaders, refuseUnknown } from "../values/checks.js";
import { toProtoDuration } from "../values/durations.js";
import { encode } from "../values/schemas.js";

const MOST_CAUSES = 8;
const ELISION = "\n...\n";

/** A death that the task's code did not choose, so by default its group waits. */
export class Unreadable extends Fail {}

export interface Decision {
  /** None stands for a bare `complete`. */
  action?: Uint8Array;
  failure?: Error;
}

export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

export function isOutcome(value: unknown): boolean {
  return isError(value) || [Done, NotNow, RunAgain, Park].some((Kind) => value instanceof Kind);
}

/** Anything can be thrown, and only an outcome may be mistaken for a result. */
export function asOutcome(thrown: unknown): unknown {
  if (isOutcome(thrown)) return thrown;
  return new Error(`the handler threw something that is no Error: ${messageOf(thrown)}`);
}

/** An outcome that cannot be sent kills the task: another attempt would only repeat the work. */
export async function decide(outcome: unknown, definition: TaskDefinition): Promise<Decision> {
  try {
    const action = serialize(await actionFor(outcome, definition));
    return isError(outcome) ? { action, failure: outcome } : { action };
  } catch (error) {
    const failure = new Fail(`the handler ran, but ${messageOf(error)}`);
    const value = { error: failure.message, permanent: true, errorType: "Fail" };
    return { action: serialize({ case: "fail", value }), failure };
  }
}

async function actionFor(outcome: unknown, definition: TaskDefinition): Promise<Action> {
  if (isError(outcome)) return failure(outcome);
  if (outcome instanceof NotNow) {
    refuseUnknown(outcome.options, ["delay"]);
    const delay = toProtoDuration(outcome.options.delay ?? 1000, "delay");
    return { case: "release", value: { delay } };
  }
  if (outcome instanceof Park) {
    refuseUnknown(outcome.options, ["timeout"]);
    const { timeout } = outcome.options;
    const value = timeout === undefined ? {} : { timeout: toProtoDuration(timeout, "timeout") };
    return { case: "park", value };
  }
  if (outcome instanceof RunAgain) {
    const { options } = outcome;
    refuseUnknown(options, ["delay", "dueTime", "input"]);
    const next = "input" in options && {
      payload: await encode(options.input, "the next input", definition.input),
    };
    return { case: "reschedule", value: { when: toWhen(options), ...next } };
  }
  return completion(outcome instanceof Done ? outcome : new Done(outcome), definition);
}

async function completion(done: Done<unknown>, definition: TaskDefinition): Promise<Action> {
  const result = await encode(done.result, "the result", definition.output);
  refuseUnknown(done.options, ["followUps", "headers"]);
  const { followUps: tasks = [], headers = {} } = done.options;
  if (tasks.length > MAX_BATCH) {
    throw new InvalidArgument(`its ${tasks.length} follow-ups are over the limit of ${MAX_BATCH}`);
  }
  const followUps = [];
  for (const task of tasks) followUps.push(await toMessage(task));
  if (followUps.length && isTracing()) stampTrace(followUps);
  return { case: "complete", value: { result, followUps, headers: checkedHeaders(headers) } };
}

function failure(error: Error): Action {
  const delay = error instanceof Retry ? error.delay : undefined;
  const value = {
    error: describe(error),
    errorType: typeOf(error instanceof Unreadable ? (error.cause as Error) : error),
    permanent: error instanceof Fail,
    uncaught: error instanceof Unreadable,
    ...(delay !== undefined && { retryDelay: toProtoDuration(delay, "delay") }),
  };
  return { case: "fail", value };
}

/** A subclass often leaves `name` as it is, and a bundler may shorten the class's own. */
function typeOf(error: Error): string {
  return String(error.name === "Error" ? error.constructor?.name || "Error" : error.name);
}

/**
 * With its stack, and those of its causes. Its other properties are left out, as they may hold
 * secrets. Too long a text loses its middle.
 */
export function describe(error: Error): string {
  if (error instanceof Unreadable) return error.message;
  const chain = new Set<unknown>([error]);
  for (const each of chain) {
    if (!isError(each)) continue;
    const causes = [each.cause, ...(each instanceof AggregateError ? each.errors : [])];
    for (const cause of causes) if (cause && chain.size <= MOST_CAUSES) chain.add(cause);
  }
  const text = Buffer.from(Array.from(chain, withStack).join("\nCaused by: "));
  if (text.length <= MAX_ERROR_BYTES) return text.toString();
  // A character that is cut in two takes three bytes.
  const half = MAX_ERROR_BYTES / 2 - 16;
  return `${text.subarray(0, half)}${ELISION}${text.subarray(-half)}`;
}

function withStack(error: unknown): string {
  if (!isError(error)) return messageOf(error);
  // A stack is written before a subclass sets its name, and the message may have changed since.
  const stack = String(error.stack ?? "");
  const frames = stack.replace(error.message, "").match(/\n +at .*/s)?.[0] ?? "";
  return `${typeOf(error)}: ${error.message}${frames}`;
}
