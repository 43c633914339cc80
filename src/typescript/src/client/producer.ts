/** The calls that store tasks. */

import { create } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { DeadlineExceeded, ShardqError, Unavailable } from "../errors.js";
import { type NewTask, TaskSchema } from "../gen/shardq/v1/task_pb.js";
import { EnqueueOutcome, type EnqueueResult } from "../gen/shardq/v1/task_service_pb.js";
import type { TaskDefinition } from "../model/definition.js";
import { identify, sizeOf } from "../model/new-task.js";
import { nameOf, Task, wordOf } from "../model/task.js";
import { sending } from "../model/tracing.js";
import { isTooLarge, Splitter } from "../protocol/splitter.js";
import { renumber, reword } from "../protocol/statuses.js";
import type { Bounds } from "../protocol/transport.js";
import { type NewTasks, sendInBatches } from "./batches.js";
import type { Caller } from "./caller.js";
import { type Enqueued, resultOf } from "./handle.js";

export type EnqueueCounts = Record<Enqueued, number>;
export type TryWithOthers = (task: NewTask) => Promise<EnqueueResult | undefined>;

export class Producer {
  readonly #caller: Caller;
  readonly #tryWithOthers: TryWithOthers | undefined;
  readonly #splitter = new Splitter(sizeOf);

  constructor(caller: Caller, tryWithOthers?: TryWithOthers) {
    this.#caller = caller;
    this.#tryWithOthers = tryWithOthers;
  }

  enqueue(task: NewTask): Promise<Enqueued> {
    return sending("enqueue", [identify(task)], async () => {
      const bounds = this.#caller.bounds();
      const { transport } = this.#caller;
      try {
        const result = await this.#tryWithOthers?.(task);
        if (result) return outcomeOf(result);
        if (transport.isClosed) throw new Unavailable("the client was closed");
        const { results } = await this.#caller.call("Enqueue", { tasks: [task] }, bounds);
        return outcomeOf(results[0] as EnqueueResult);
      } catch (error) {
        throw aboutOne(error, task);
      }
    });
  }

  async enqueueMany(source: NewTasks): Promise<EnqueueCounts> {
    const counts = { created: 0, duplicate: 0, replaced: 0 };
    let stored = 0;
    const call = (tasks: NewTask[]) => this.#caller.call("Enqueue", { tasks });
    const send = async (batch: NewTask[]) => {
      for await (const [part, answer] of this.#splitter.inParts(batch, call)) {
        if (answer instanceof ShardqError) {
          const index = isTooLarge(answer) ? 0 : answer.index;
          if (index !== undefined) renumber(answer, stored + index);
          throw answer;
        }
        stored += part.length;
        for (const result of answer.results) counts[outcomeOf(result)]++;
      }
    };
    try {
      await sendInBatches(source, (batch) => {
        return sending("enqueue", batch.map(identify), () => send(batch));
      });
    } catch (error) {
      if (error instanceof ShardqError) {
        error.stored = stored;
        reword(error, `${error.message} (the first ${stored} tasks are stored)`);
      }
      throw error;
    }
    return counts;
  }

  async publish(topic: string, task: NewTask, allowUnrouted: boolean): Promise<string[]> {
    task.queue = "";
    const send = () => this.#caller.call("Publish", { topic, tasks: [task], allowUnrouted });
    try {
      return (await sending("publish", [identify(task)], send, topic)).queues;
    } catch (error) {
      throw aboutOne(error, task);
    }
  }

  async call(definition: TaskDefinition, task: NewTask, bounds: Bounds): Promise<unknown> {
    const ms = Math.round(bounds.deadline - performance.now());
    task.maxAttempts ??= 1;
    if (Number.isFinite(ms)) task.expireTime ??= timestampFromMs(Date.now() + ms);
    const late = () => new DeadlineExceeded(`${nameOf(task)} did not end within ${ms} ms`);
    let ended: Task;
    try {
      const send = () => this.#caller.call("Call", { task }, bounds);
      const response = await sending("call", [identify(task)], send);
      ended = new Task(response.task ?? create(TaskSchema), definition);
      if (ended.deadReason === "expired") throw late();
    } catch (error) {
      throw aboutOne(error instanceof DeadlineExceeded ? late() : error, task);
    }
    return resultOf(ended, definition);
  }
}

function outcomeOf({ outcome }: EnqueueResult): Enqueued {
  return outcome === EnqueueOutcome.CREATED
    ? "created"
    : (wordOf(EnqueueOutcome, outcome) as Enqueued);
}

function aboutOne(error: unknown, task: NewTask): unknown {
  if (error instanceof ShardqError) renumber(error);
  if (error instanceof Unavailable || error instanceof DeadlineExceeded) error.key = task.key;
  return error;
}
