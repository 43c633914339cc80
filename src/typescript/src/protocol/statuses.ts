/** How a call ends, and the error that its caller gets. */

import * as errors from "../errors.js";

/** gRPC's status codes, by number. */
export const CODES = [
  "OK",
  "CANCELLED",
  "UNKNOWN",
  "INVALID_ARGUMENT",
  "DEADLINE_EXCEEDED",
  "NOT_FOUND",
  "ALREADY_EXISTS",
  "PERMISSION_DENIED",
  "RESOURCE_EXHAUSTED",
  "FAILED_PRECONDITION",
  "ABORTED",
  "OUT_OF_RANGE",
  "UNIMPLEMENTED",
  "INTERNAL",
  "UNAVAILABLE",
  "DATA_LOSS",
  "UNAUTHENTICATED",
] as const;

export type Code = (typeof CODES)[number];

export interface Status {
  code: Code;
  message: string;
  reason?: string | undefined;
  index?: number | undefined;
  /** What is wrong with the item at `index`, without its position in the request. */
  problem?: string | undefined;
  /** No server began the call, so even one that must not be repeated may be sent again. */
  refused?: boolean;
}

export const TOO_LATE: Status = { code: "DEADLINE_EXCEEDED", message: "no answer came in time" };
export const CLOSED: Status = { code: "UNAVAILABLE", message: "the client was closed" };

const ERRORS: Partial<Record<Code, typeof errors.ShardqError>> = {
  INVALID_ARGUMENT: errors.InvalidArgument,
  NOT_FOUND: errors.NotFound,
  FAILED_PRECONDITION: errors.FailedPrecondition,
  RESOURCE_EXHAUSTED: errors.ResourceExhausted,
  UNAUTHENTICATED: errors.Unauthenticated,
  PERMISSION_DENIED: errors.PermissionDenied,
  UNAVAILABLE: errors.Unavailable,
  // What a router that is shutting down does to the calls that it could not finish.
  CANCELLED: errors.Unavailable,
  DEADLINE_EXCEEDED: errors.DeadlineExceeded,
};

const statuses = new WeakMap<errors.ShardqError, Status>();

export function errorFrom(status: Status, address = ""): errors.ShardqError {
  const Kind = ERRORS[status.code];
  const isOnTheWay = Kind === errors.Unavailable || Kind === errors.DeadlineExceeded;
  const error = Kind
    ? new Kind(isOnTheWay && address ? `${address}: ${status.message}` : status.message)
    : new errors.ShardqError(`${address} answered ${status.code}: ${status.message}`);
  if (status.reason) error.reason = status.reason;
  if (status.index !== undefined) error.index = status.index;
  statuses.set(error, status);
  return error;
}

/** For an error that `errorFrom` has made. */
export function statusOf(error: unknown): Status | undefined {
  return statuses.get(error as errors.ShardqError);
}

/** Gives the task at fault its place in what the caller sent. Without one, it was sent alone. */
export function renumber(error: errors.ShardqError, index?: number): void {
  if (index === undefined) delete error.index;
  else error.index = index;
  const problem = statusOf(error)?.problem;
  if (index === undefined) reword(error, problem ?? error.message);
  else if (problem) reword(error, `tasks[${index}]: ${problem}`);
  else reword(error, `the request that had tasks[${index}] was refused: ${error.message}`);
}

/** The stack repeats the message, and is what most loggers print. */
export function reword(error: Error, message: string): void {
  const { stack, message: former } = error;
  error.message = message;
  if (stack) error.stack = stack.replace(former, () => message);
}

/**
 * A proxy's own answer. Unlike gRPC's table, this takes each of its failures for a passing one.
 * Traefik answers 404 while it starts, and 500 when a router dies during a call.
 */
export function statusOfProxy(http: number): Status {
  const message = `the answer is HTTP ${http}, and not from a router`;
  if (http === 413) {
    return tooLarge(
      "the limit of a proxy (HTTP 413); raise that limit, which in nginx is client_max_body_size",
    );
  }
  if (http === 401) return { code: "UNAUTHENTICATED", message };
  if (http === 403) return { code: "PERMISSION_DENIED", message };
  const isPassing = http >= 500 || [404, 408, 429, 499].includes(http);
  return { code: isPassing ? "UNAVAILABLE" : "UNKNOWN", message };
}

export function tooLarge(limit: string): Status {
  const message = `the request is over ${limit}`;
  return { code: "INVALID_ARGUMENT", message, reason: "REQUEST_TOO_LARGE" };
}
