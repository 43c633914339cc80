/** A task as a handler receives it, or as it is read back. */

import { type Timestamp, timestampDate } from "@bufbuild/protobuf/wkt";
import { ShardqError } from "../errors.js";
import * as api from "../gen/shardq/v1/task_pb.js";
import { decodeJson } from "../values/json.js";
import { decodeUnchecked } from "../values/schemas.js";
import type { TaskDefinition } from "./definition.js";

/** The values of an enum in the protos, in lower case. */
export type Word<Enum> = Lowercase<Exclude<keyof Enum & string, "UNSPECIFIED">>;
export type TaskState = Word<typeof api.TaskState>;
export type DeadReason = Word<typeof api.DeadReason>;

export function wordOf<Enum extends Record<number, string>>(names: Enum, value: number) {
  return (names[value]?.toLowerCase() ?? "unknown") as Word<Enum>;
}

/** An attempt that failed, or whose lease lapsed. */
export interface Attempt {
  attempt: number;
  startTime: Date | undefined;
  endTime: Date | undefined;
  worker: string;
  error: string;
  errorType: string;
}

/** Its properties are read from `message` on demand, so a delivery costs only what is used. */
export class Task<Input = unknown, Returned = unknown> {
  readonly #definition: TaskDefinition;
  #message: api.Task | (() => api.Task);

  constructor(message: api.Task | (() => api.Task), definition: TaskDefinition) {
    this.#message = message;
    this.#definition = definition;
  }

  /** The `shardq.v1.Task`, which has every field. Do not change it. */
  get message(): api.Task {
    if (typeof this.#message === "function") this.#message = this.#message();
    return this.#message;
  }
  get queue(): string {
    return this.message.queue;
  }
  get key(): string {
    return this.message.key;
  }
  get group(): string {
    return this.message.group;
  }
  get tenant(): string {
    return this.message.tenant;
  }
  /** The same for every attempt: the idempotency key for a handler's side effects. */
  get id(): string {
    return this.message.id;
  }
  get topic(): string {
    return this.message.topic;
  }
  get state(): TaskState {
    return wordOf(api.TaskState, this.message.state);
  }
  /** 1 on the first delivery. */
  get attempt(): number {
    return this.message.attempt;
  }
  get priority(): number {
    return this.message.priority;
  }
  get headers(): Readonly<Record<string, string>> {
    return this.message.headers;
  }
  /** As the producer gave it: unchecked, and before any transform. */
  get payload(): Input {
    return decodeUnchecked(this.message.payload, "the payload", this.#definition.input) as Input;
  }
  /** As the handler returned it: unchecked, and before any transform. */
  get result(): Returned | undefined {
    if (this.message.state !== api.TaskState.DONE) return undefined;
    return decodeUnchecked(this.message.result, "the result", this.#definition.output) as Returned;
  }
  get resultHeaders(): Readonly<Record<string, string>> {
    return this.message.resultHeaders;
  }
  /** While it is leased: what this attempt last reported. */
  get progress(): unknown {
    return decodeJson(this.message.progress, "the progress");
  }
  /** While it is leased: the name of its worker. */
  get worker(): string {
    return this.message.worker;
  }
  get lastError(): string {
    return this.message.lastError;
  }
  get deadReason(): DeadReason | undefined {
    return this.message.deadReason ? wordOf(api.DeadReason, this.message.deadReason) : undefined;
  }
  get dueTime(): Date | undefined {
    return dateOf(this.message.dueTime);
  }
  get createTime(): Date | undefined {
    return dateOf(this.message.createTime);
  }
  get expireTime(): Date | undefined {
    return dateOf(this.message.expireTime);
  }
  get finishTime(): Date | undefined {
    return dateOf(this.message.finishTime);
  }
  /** The run's first failed attempt and its last ten. A delivery does not carry them. */
  get history(): Attempt[] {
    return this.message.history.map(({ attempt, worker, error, errorType, ...times }) => {
      const [startTime, endTime] = [dateOf(times.startTime), dateOf(times.endTime)];
      return { attempt, startTime, endTime, worker, error, errorType };
    });
  }
  /** What ended its latest `Park`. */
  get wokenBy(): { data: unknown; error: string; timedOut: boolean } | undefined {
    if (!this.message.signal) return undefined;
    const { data, error, timedOut } = this.message.signal;
    return { data: decodeJson(data, "the signal's data"), error, timedOut };
  }
  /** For a step of a chain: the result of an earlier step. */
  resultOfStep(name: string): unknown {
    const results = this.message.chain?.results ?? {};
    const data = Object.hasOwn(results, name) ? results[name] : undefined;
    return data && decodeJson(data, `the result of ${name}`);
  }

  /** For logs, so without the payload or the lease's token. */
  toJSON() {
    const { queue, key, group, tenant, id, state, attempt, dueTime, lastError } = this;
    return { queue, key, group, tenant, id, state, attempt, dueTime, lastError };
  }

  [Symbol.for("nodejs.util.inspect.custom")]() {
    return this.toJSON();
  }
}

/** The task whose result was wanted has died or was cancelled. */
export class TaskFailed extends ShardqError {
  override name = "TaskFailed";
  override reason = "TASK_FAILED";

  constructor(readonly task: Task) {
    const cause = task.deadReason ? `: ${task.lastError || task.deadReason}` : "";
    super(`${nameOf(task)} is ${task.state}${cause}`);
  }
}

export function nameOf({ queue, key }: { queue: string; key: string }): string {
  return `task ${JSON.stringify(key)} in ${queue}`;
}

function dateOf(time: Timestamp | undefined): Date | undefined {
  return time && timestampDate(time);
}
