/** Single enqueues that are made at the same time travel as one request. */

import { ShardqError } from "../errors.js";
import type { NewTask } from "../gen/shardq/v1/task_pb.js";
import { EnqueueOutcome, type EnqueueResult } from "../gen/shardq/v1/task_service_pb.js";
import { sizeOf } from "../model/new-task.js";
import { inBatches, Pacer } from "../protocol/pacer.js";
import { Splitter } from "../protocol/splitter.js";
import type { Caller } from "./caller.js";

interface Entry {
  task: NewTask;
  answer: (result: EnqueueResult | undefined) => void;
}

const sizeOfEntry = ({ task }: Entry) => sizeOf(task);

export class Gatherer {
  readonly #caller: Caller;
  readonly #splitter = new Splitter(sizeOfEntry);
  readonly #pacer = new Pacer<Entry>(async (entries) => {
    await Promise.all(inBatches(entries, sizeOfEntry).map((batch) => this.#send(batch)));
  });

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /**
   * One try. It gives nothing if the task was refused, or the request failed as a whole. The task
   * must then be sent alone: it gets a status of its own, and its retries hold up nobody else.
   */
  tryWithOthers(task: NewTask): Promise<EnqueueResult | undefined> {
    return new Promise((answer) => this.#pacer.add({ task, answer }));
  }

  async #send(batch: Entry[]): Promise<void> {
    // Half the time is kept for each caller's own tries.
    const bounds = this.#caller.bounds({}, this.#caller.timeout / 2);
    const send = async (part: Entry[]) => {
      const tasks = part.map(({ task }) => task);
      return this.#caller.attempt("Enqueue", { tasks, allowPartial: true }, bounds);
    };
    try {
      for await (const [part, answer] of this.#splitter.inParts(batch, send)) {
        const results = answer instanceof ShardqError ? [] : answer.results;
        for (const [index, entry] of part.entries()) {
          const result = results[index];
          entry.answer(result?.outcome === EnqueueOutcome.REJECTED ? undefined : result);
        }
      }
    } catch {
      // Each caller meets the fault again when it sends its task alone.
      for (const entry of batch) entry.answer(undefined);
    }
  }
}
