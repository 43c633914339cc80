/** What both `shardq` and `shardq/fetch` offer. */

export type { WaitOptions } from "./client/caller.js";
export type { ChangeOptions, SignalOptions } from "./client/changes.js";
export type { Explanation, WaitCause, WaitReason } from "./client/explanation.js";
export type { Enqueued, TaskHandle } from "./client/handle.js";
export type { Executor, RunStatement } from "./client/outbox/executors.js";
export type { Within } from "./client/outbox/within.js";
export type { OutputItem, StreamOptions } from "./client/output.js";
export type { EnqueueCounts } from "./client/producer.js";
export {
  DeadlineExceeded,
  DecodeError,
  FailedPrecondition,
  InvalidArgument,
  NotFound,
  PermissionDenied,
  ResourceExhausted,
  ShardqError,
  Unauthenticated,
  Unavailable,
} from "./errors.js";
export { type TaskDefinition, task } from "./model/definition.js";
export { type NewTask, newTask, type TaskOptions } from "./model/new-task.js";
export {
  type Attempt,
  type DeadReason,
  type Task,
  TaskFailed,
  type TaskState,
} from "./model/task.js";
export type { RequestOf, ResponseOf, RpcName } from "./protocol/methods.js";
export type { Duration } from "./values/durations.js";
export { bytes } from "./values/schemas.js";
