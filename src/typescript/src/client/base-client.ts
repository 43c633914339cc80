/** What `Client` and `FetchClient` have in common: every call, on any transport. */

import { clone, create } from "@bufbuild/protobuf";
import { definitionOf, type Target } from "../model/definition.js";
import { newTask, type TaskOptions, toMessage, type When } from "../model/new-task.js";
import type { Task } from "../model/task.js";
import {
  methodNamed,
  type RequestOf,
  type ResponseOf,
  type RpcName,
  stampRequestIds,
} from "../protocol/methods.js";
import { refuseUnknownFields } from "../protocol/unknown-fields.js";
import { checkedOptions, refuseUnknown } from "../values/checks.js";
import type { NewTasks } from "./batches.js";
import type { Caller, WaitOptions } from "./caller.js";
import { type ChangeOptions, type InGroup, namesOf, type SignalOptions } from "./changes.js";
import { type Enqueued, TaskHandle } from "./handle.js";
import { type Executor, runnerFor } from "./outbox/executors.js";
import { Within } from "./outbox/within.js";
import type { StreamOptions } from "./output.js";
import { type EnqueueCounts, Producer, type TryWithOthers } from "./producer.js";

export class BaseClient {
  readonly #caller: Caller;
  readonly #producer: Producer;

  protected constructor(caller: Caller, tryWithOthers?: TryWithOthers) {
    this.#caller = caller;
    this.#producer = new Producer(caller, tryWithOthers);
  }

  /** Stores one task. When this resolves, the task is durable. */
  async enqueue<Input, Returned, Result>(
    target: Target<Input, Returned, unknown, Result>,
    input: NoInfer<Input>,
    options?: TaskOptions,
  ): Promise<TaskHandle<Input, Returned, Result> & { readonly outcome: Enqueued }> {
    const task = newTask(target, input, options);
    const message = await toMessage(task);
    const outcome = await this.#producer.enqueue(message);
    return new TaskHandle(this.#caller, task.definition, message, outcome) as never;
  }

  /**
   * Stores any number of tasks from `newTask`, in order and in bounded memory. It is not atomic:
   * an error's `stored` says how many of the first tasks are certainly stored.
   */
  enqueueMany(tasks: NewTasks): Promise<EnqueueCounts> {
    return this.#producer.enqueueMany(tasks);
  }

  /** Enqueues a copy in every queue whose `topics` match, and returns those queues. */
  async publish<Input>(
    topic: Target<Input, unknown, unknown>,
    input: NoInfer<Input>,
    options: TaskOptions & { allowUnrouted?: boolean } = {},
  ): Promise<string[]> {
    const { allowUnrouted = false, ...rest } = checkedOptions(options);
    const message = await toMessage(newTask(topic, input, rest));
    return this.#producer.publish(message.queue, message, allowUnrouted);
  }

  /**
   * Enqueues a task and returns its result, or throws `TaskFailed` or `DeadlineExceeded`. Unless
   * the options say otherwise it gets one attempt, which must start within the time-out.
   */
  async call<Input, Returned, Result>(
    target: Target<Input, Returned, unknown, Result>,
    input: NoInfer<Input>,
    options: TaskOptions & WaitOptions = {},
  ): Promise<Result> {
    const { timeout, signal, ...rest } = checkedOptions(options);
    const task = newTask(target, input, rest);
    const bounds = this.#caller.bounds({ timeout, signal });
    return (await this.#producer.call(task.definition, await toMessage(task), bounds)) as Result;
  }

  /** A handle for a task that was enqueued earlier, or elsewhere. It makes no call. */
  handle<Input, Returned, Result>(
    target: Target<Input, Returned, unknown, Result>,
    key: string,
    options: InGroup = {},
  ): TaskHandle<Input, Returned, Result> {
    refuseUnknown(options, ["group"]);
    const definition = definitionOf(target);
    return new TaskHandle(this.#caller, definition, namesOf(definition.queue, key, options.group));
  }

  /** Reads a task, or throws `NotFound`. */
  async get<Input, Returned>(
    target: Target<Input, Returned, unknown, unknown>,
    key: string,
    options?: InGroup,
  ): Promise<Task<Input, Returned>> {
    return this.handle(target, key, options).get();
  }

  /** The task once it is done, dead or cancelled. By default this waits for ever. */
  async wait<Input, Returned>(
    target: Target<Input, Returned, unknown, unknown>,
    key: string,
    options: InGroup & WaitOptions = {},
  ): Promise<Task<Input, Returned>> {
    const { group, ...rest } = checkedOptions(options);
    return this.handle(target, key, { group }).wait(rest);
  }

  /** What the task's handler emits, until the task is done, dead or cancelled. */
  streamOutput(target: Target, key: string, options: InGroup & StreamOptions = {}) {
    const { group, ...rest } = checkedOptions(options);
    return this.handle(target, key, { group }).stream(rest);
  }

  /** Why the task is not running: a `reason`, and a sentence with the cause and the way out. */
  async explain(target: Target, key: string, options?: InGroup) {
    return this.handle(target, key, options).explain();
  }

  /** If the task comes back `"done"`, this was too late. */
  async cancel(target: Target, key: string, options: InGroup & ChangeOptions = {}) {
    const { group, ...rest } = checkedOptions(options);
    return this.handle(target, key, { group }).cancel(rest);
  }

  /** Moves a pending task either way (default: to now), or revives a dead or cancelled one. */
  async reschedule(target: Target, key: string, options: InGroup & ChangeOptions & When = {}) {
    const { group, ...rest } = checkedOptions(options);
    return this.handle(target, key, { group }).reschedule(rest);
  }

  /** Wakes a parked task, or with a `name` signals a workflow. */
  async signal(
    target: Target,
    key: string,
    data?: unknown,
    options: InGroup & ChangeOptions & SignalOptions = {},
  ) {
    const { group, ...rest } = checkedOptions(options);
    return this.handle(target, key, { group }).signal(data, rest);
  }

  /** Calls that take effect if and only if your Postgres transaction commits. */
  within(transaction: Executor): Within {
    return new Within(this.#caller, runnerFor(transaction));
  }

  /** Any RPC of `shardq.v1` by name, with the failover, retries and errors of the other methods. */
  async rpc<Name extends RpcName>(
    name: Name,
    request: RequestOf<Name>,
    options: WaitOptions = {},
  ): Promise<ResponseOf<Name>> {
    refuseUnknown(options, ["timeout", "signal"]);
    const { input } = methodNamed(name);
    refuseUnknownFields(input, request);
    // A copy, since the same object may be meant as a new call next time.
    const message = clone(input, create(input, request));
    stampRequestIds(message);
    return this.#caller.call(name, message as RequestOf<Name>, this.#caller.bounds(options));
  }

  /** Ends the calls under way. A later call connects again. An idle client needs no closing. */
  close(): void {
    this.#caller.close();
  }
}
