/** What `shardq` offers. */

export { Client, type ClientOptions } from "./client/client.js";
export * from "./common.js";
export { Done, Fail, NotNow, type Outcome, Park, Retry, RunAgain } from "./model/outcomes.js";
export type { FailureHook, Logger, Middleware, SettledHook } from "./worker/hooks.js";
export type { BatchOptions, HandlerOptions } from "./worker/options.js";
export { Interrupted, type RunningTask } from "./worker/running-task.js";
export { Worker, type WorkerOptions } from "./worker/worker.js";
