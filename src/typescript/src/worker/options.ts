/** A handler's options, and the terms that they come to. */

import type { HandlerTerms } from "../consumer/messages.js";
import { InvalidArgument } from "../errors.js";
import { MAX_BATCH } from "../limits.js";
import { checkedInteger, refuseUnknown } from "../values/checks.js";
import { type Duration, positiveMilliseconds, toMilliseconds } from "../values/durations.js";

const MOST_CALLS = 100_000;
const LONGEST_LEASE_MS = 24 * 3_600_000;

export interface HandlerOptions {
  /** The most calls at once. Default: 1. */
  concurrency?: number | undefined;
  /** How long a task waits for a worker that has frozen or been cut off. Default: the queue's. */
  lease?: Duration | undefined;
  /** A call that takes longer is a failed attempt. Default: no limit. */
  timeout?: Duration | undefined;
}

export interface BatchOptions extends HandlerOptions {
  /** The most tasks in one call. */
  batchSize: number;
  /** How long a short batch waits to fill. Default: not at all. */
  batchWait?: Duration | undefined;
}

export function termsOf(queue: string, options: HandlerOptions): HandlerTerms {
  refuseUnknown(options, ["concurrency", "lease", "timeout"]);
  const lease = options.lease === undefined ? 0 : positiveMilliseconds(options.lease, "lease");
  if (lease > LONGEST_LEASE_MS) throw new InvalidArgument("lease is over the limit of 24 h");
  return {
    queue,
    concurrency: checkedInteger(options.concurrency ?? 1, "concurrency", 1, MOST_CALLS),
    batchSize: 1,
    batchWait: 0,
    lease,
    timeout: options.timeout === undefined ? 0 : positiveMilliseconds(options.timeout, "timeout"),
  };
}

export function batchTermsOf(queue: string, options: BatchOptions): HandlerTerms {
  refuseUnknown(options, ["concurrency", "lease", "timeout", "batchSize", "batchWait"]);
  const { batchSize, batchWait = 0, ...rest } = options;
  const wait = toMilliseconds(batchWait, "batchWait");
  if (!(wait >= 0 && Number.isFinite(wait))) {
    throw new InvalidArgument(`batchWait is ${wait} ms; must be finite, and 0 or more`);
  }
  const size = checkedInteger(batchSize, "batchSize", 1, MAX_BATCH);
  return { ...termsOf(queue, rest), batchSize: size, batchWait: wait };
}
