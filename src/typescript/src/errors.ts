/** What the SDK throws. Branch on the class or the reason, never on the wording. */

export class ShardqError extends Error {
  override name = "ShardqError";
  /** A stable name for why, such as `QUEUE_FULL`. Empty if the server did not say. */
  reason = "";
  /** If one item of a batch is at fault: its position. */
  declare index?: number;
  /** From an enqueue that may have been applied: the key under which to send it again. */
  declare key?: string;
  /** From `enqueueMany`: how many of the first tasks are certainly stored. */
  declare stored?: number;
}

/** A value breaks a rule or a limit, which the message names. The request wrote nothing. */
export class InvalidArgument extends ShardqError {
  override name = "InvalidArgument";
  override reason = "INVALID_ARGUMENT";
}

/** It never existed, or is no longer retained. */
export class NotFound extends ShardqError {
  override name = "NotFound";
  override reason = "NOT_FOUND";
}

/** Its present state does not allow this, as when a running task is rescheduled. */
export class FailedPrecondition extends ShardqError {
  override name = "FailedPrecondition";
}

/** A queue is at its `max_pending`, or the router is overloaded. Try again later. */
export class ResourceExhausted extends ShardqError {
  override name = "ResourceExhausted";
}

/** The token is missing, unknown or expired. */
export class Unauthenticated extends ShardqError {
  override name = "Unauthenticated";
  override reason = "UNAUTHENTICATED";
}

/** The token does not cover this action or this queue. */
export class PermissionDenied extends ShardqError {
  override name = "PermissionDenied";
  override reason = "PERMISSION_DENIED";
}

/** No router, or the shard, could be reached in time. A change may have been applied. */
export class Unavailable extends ShardqError {
  override name = "Unavailable";
  override reason = "UNAVAILABLE";
}

/** No answer came in time. A change may have been applied. */
export class DeadlineExceeded extends ShardqError {
  override name = "DeadlineExceeded";
  override reason = "DEADLINE_EXCEEDED";
}

/** A payload or a result is not JSON, or does not fit its schema. */
export class DecodeError extends ShardqError {
  override name = "DecodeError";
}

export function withReason<E extends ShardqError>(error: E, reason: string): E {
  error.reason = reason;
  return error;
}

export function messageOf(error: unknown): string {
  if (typeof error === "string") return error;
  const { message, errors } = Object(error) as Partial<AggregateError>;
  return message || errors?.map(messageOf).join("; ") || "an unknown error";
}
