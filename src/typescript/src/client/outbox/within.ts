/** Calls that are rows in the application's own Postgres, until a relay forwards them. */

import { InvalidArgument } from "../../errors.js";
import { type NewTask, OnConflict } from "../../gen/shardq/v1/task_pb.js";
import { MAX_ERROR_BYTES } from "../../limits.js";
import { definitionOf, type Target } from "../../model/definition.js";
import { newTask, type TaskOptions, toMessage, type When } from "../../model/new-task.js";
import { sending } from "../../model/tracing.js";
import { checkedOptions, refuseUnknown } from "../../values/checks.js";
import { randomId } from "../../values/ids.js";
import { type NewTasks, sendInBatches } from "../batches.js";
import type { Caller } from "../caller.js";
import {
  type InGroup,
  namesOf,
  rescheduleRequest,
  type SignalOptions,
  signalRequest,
} from "../changes.js";
import type { TaskHandle } from "../handle.js";
import type { AddCalls } from "./executors.js";
import { OutboxHandle } from "./handle.js";
import { encodeRows, type Row, rowOf, rowOfTask } from "./rows.js";

/** An invalid call throws `InvalidArgument`, and leaves the transaction usable. */
export class Within {
  readonly #caller: Caller;
  readonly #add: AddCalls;

  constructor(caller: Caller, add: AddCalls) {
    this.#caller = caller;
    this.#add = add;
  }

  /** A `delay` counts from now, and not from the commit. */
  async enqueue<Input, Returned, Result>(
    target: Target<Input, Returned, unknown, Result>,
    input: NoInfer<Input>,
    options?: TaskOptions,
  ): Promise<TaskHandle<Input, Returned, Result>> {
    const task = await toMessage(newTask(target, input, options));
    const mayChangeAnother = task.key && task.onConflict > OnConflict.KEEP;
    if (mayChangeAnother) task.requestId ||= randomId();
    await sending("enqueue", [keyed(task)], () => this.#write([rowOfTask("enqueue", task)]));
    const awaitedId = mayChangeAnother ? task.requestId : "";
    return new OutboxHandle(this.#caller, definitionOf(target), task, awaitedId);
  }

  /** Returns how many tasks it has written. */
  async enqueueMany(tasks: NewTasks): Promise<number> {
    let written = 0;
    await sendInBatches(tasks, async (batch) => {
      const rows = () => batch.map((task) => rowOfTask("enqueue", task));
      await sending("enqueue", batch.map(keyed), () => this.#write(rows(), written));
      written += batch.length;
    });
    return written;
  }

  /** To the queues that match when it is relayed. Returns the key. */
  async publish<Input>(
    topic: Target<Input, unknown, unknown>,
    input: NoInfer<Input>,
    options: TaskOptions & { allowUnrouted?: boolean } = {},
  ): Promise<string> {
    const { allowUnrouted = false, ...rest } = checkedOptions(options);
    const task = keyed(await toMessage(newTask(topic, input, rest)));
    await sending("publish", [task], () =>
      this.#write([rowOfTask("publish", task, allowUnrouted)]),
    );
    return task.key;
  }

  /** Like the next two, it is dropped if it finds no task. */
  async cancel(target: Target, key: string, options: InGroup = {}): Promise<void> {
    await this.#write([rowOf("cancel", namesIn(target, key, options))]);
  }

  async reschedule(target: Target, key: string, options: InGroup & When = {}): Promise<void> {
    const names = namesIn(target, key, options, "delay", "dueTime");
    const { delay, dueTime } = options;
    await this.#write([rowOf("reschedule", rescheduleRequest(names, { delay, dueTime }))]);
  }

  async signal(target: Target, key: string, data?: unknown, options: InGroup & SignalOptions = {}) {
    const names = namesIn(target, key, options, "name", "error");
    const request = signalRequest(names, data, { name: options.name });
    const error = options.error
      ?.slice(0, MAX_ERROR_BYTES)
      .replaceAll("\0", "\ufffd")
      .toWellFormed();
    const more = { name: request.name || undefined, error };
    await this.#write([rowOf("signal", names, request.data, more)]);
  }

  /** `before` is for a batch: how many tasks came before these. */
  async #write(rows: Row[], before?: number): Promise<void> {
    const invalid = await this.#add(encodeRows(rows));
    if (!invalid) return;
    if (before === undefined) throw new InvalidArgument(invalid.problem);
    const index = before + invalid.index;
    const error = new InvalidArgument(`tasks[${index}]: ${invalid.problem}`);
    throw Object.assign(error, { index, stored: before });
  }
}

function keyed(task: NewTask): NewTask {
  task.key ||= randomId();
  return task;
}

function namesIn(target: Target, key: string, options: InGroup, ...more: string[]) {
  refuseUnknown(options, ["group", ...more]);
  return namesOf(definitionOf(target).queue, key, options.group);
}
