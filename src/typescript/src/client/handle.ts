/** A reference to one task, with its result typed. */

import { create } from "@bufbuild/protobuf";
import { type Task as TaskMessage, TaskSchema } from "../gen/shardq/v1/task_pb.js";
import type { EnqueueOutcome } from "../gen/shardq/v1/task_service_pb.js";
import type { TaskDefinition } from "../model/definition.js";
import type { When } from "../model/new-task.js";
import { Task, TaskFailed, type Word } from "../model/task.js";
import type { Bounds } from "../protocol/transport.js";
import { checkedInteger, refuseUnknown } from "../values/checks.js";
import { decode } from "../values/schemas.js";
import type { Caller, WaitOptions } from "./caller.js";
import {
  type ChangeOptions,
  cancelRequest,
  type Names,
  rescheduleRequest,
  type SignalOptions,
  signalRequest,
} from "./changes.js";
import { type Explanation, explanationFrom } from "./explanation.js";
import { follow, type OutputItem, type StreamOptions } from "./output.js";

export type Enqueued = Exclude<Word<typeof EnqueueOutcome>, "rejected">;

export class TaskHandle<Input = unknown, Returned = unknown, Result = Returned> implements Names {
  readonly queue: string;
  readonly key: string;
  readonly group: string;
  readonly #caller: Caller;
  readonly #definition: TaskDefinition;

  /** `outcome` says what the enqueue did. A handle from a key or a transaction has none. */
  constructor(
    caller: Caller,
    definition: TaskDefinition,
    names: Names,
    readonly outcome?: Enqueued,
  ) {
    this.#caller = caller;
    this.#definition = definition;
    this.queue = names.queue;
    this.key = names.key;
    this.group = names.group;
  }

  /** Waits for what the handler returns, by default for ever. Throws `TaskFailed` if it fails. */
  async result(options?: WaitOptions): Promise<Result> {
    return resultOf(await this.wait(options), this.#definition) as Promise<Result>;
  }

  /** The task once it is done, dead or cancelled. By default this waits for ever. */
  async wait(options: WaitOptions = {}): Promise<Task<Input, Returned>> {
    refuseUnknown(options, ["timeout", "signal"]);
    const bounds = this.#caller.bounds(options, Number.POSITIVE_INFINITY);
    await this.arrival(bounds);
    return this.#taskIn(await this.#caller.call("Await", this.#names, bounds));
  }

  /** What the handler emits, until the task is done, dead or cancelled. */
  async *stream(options: StreamOptions = {}): AsyncGenerator<OutputItem, void> {
    refuseUnknown(options, ["after", "timeout", "signal"]);
    const after = checkedInteger(options.after ?? 0, "after", 0, Number.MAX_SAFE_INTEGER);
    const bounds = this.#caller.bounds(options, Number.POSITIVE_INFINITY);
    await this.arrival(bounds);
    yield* follow(this.#caller, this.#names, after, bounds);
  }

  /** The task as it stands now. */
  async get(): Promise<Task<Input, Returned>> {
    await this.arrival();
    return this.#taskIn(await this.#caller.call("GetTask", this.#names));
  }

  /** Why the task is not running. */
  async explain(): Promise<Explanation> {
    await this.arrival();
    return explanationFrom((await this.#caller.call("ExplainTask", this.#names)).explanation);
  }

  /** If the task comes back `"done"`, this was too late. */
  async cancel(options: ChangeOptions = {}): Promise<Task<Input, Returned>> {
    const request = cancelRequest(this, options);
    await this.arrival();
    return this.#taskIn(await this.#caller.call("Cancel", request));
  }

  /** Moves a pending task either way (default: to now), or revives a dead or cancelled one. */
  async reschedule(options: ChangeOptions & When = {}): Promise<Task<Input, Returned>> {
    const request = rescheduleRequest(this, options);
    await this.arrival();
    return this.#taskIn(await this.#caller.call("Reschedule", request));
  }

  /** Wakes a parked task, or stores the signal for its next `Park`. */
  async signal(data?: unknown, options: ChangeOptions & SignalOptions = {}) {
    const request = signalRequest(this, data, options);
    await this.arrival();
    return this.#taskIn(await this.#caller.call("Signal", request));
  }

  /** Resolves if the key names this handle's task. With `patience` it may wait for that. */
  protected async arrival(_patience?: Bounds): Promise<void> {}

  get #names(): Names {
    return { queue: this.queue, key: this.key, group: this.group };
  }

  #taskIn(response: { task?: TaskMessage | undefined }): Task<Input, Returned> {
    return new Task(response.task ?? create(TaskSchema), this.#definition);
  }
}

export async function resultOf(ended: Task, definition: TaskDefinition): Promise<unknown> {
  if (ended.state !== "done") throw new TaskFailed(ended);
  return decode(ended.message.result, "the result", definition.output);
}
