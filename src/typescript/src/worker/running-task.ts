/** A task while its handler runs. */

import { fromBinary } from "@bufbuild/protobuf";
import type { Interruption } from "../consumer/messages.js";
import { TaskSchema } from "../gen/shardq/v1/task_pb.js";
import type { TaskDefinition } from "../model/definition.js";
import { Task } from "../model/task.js";
import { Fields } from "../protocol/fields.js";
import { NO_BYTES } from "../values/json.js";
import type { Emitter } from "./emitter.js";

const PAYLOAD = TaskSchema.field.payload.number;
const SENTENCES: Record<Interruption, string> = {
  cancelled: "the task was cancelled",
  timed_out: "the handler timed out",
  lease_lost: "the task's lease was lost, so it may run elsewhere",
  stopping: "the worker is stopping, and has handed the task back",
};

/** The `reason` of a task's `AbortSignal`. What the handler then returns no longer counts. */
export class Interrupted extends Error {
  override readonly name = "Interrupted";

  constructor(readonly why: Interruption) {
    super(SENTENCES[why]);
  }
}

/** Where a task's reports go. */
export interface Reporter {
  progress(job: Job, value: unknown): void;
  emit(job: Job, value: unknown): Promise<void>;
}

/** The worker's own side of a delivery. */
export class Job {
  input: unknown;
  interruption: Interrupted | undefined;
  /** Set if the handler failed the attempt. */
  failure: { error: Error; permanent: boolean } | undefined;
  emitter: Emitter | undefined;
  hasWarned = false;
  #controller: AbortController | undefined;
  #task: RunningTask | undefined;

  /** Its serialized `Task` is in `data`, from `start` to `end`. */
  constructor(
    readonly id: number,
    readonly data: Uint8Array,
    readonly start: number,
    readonly end: number,
    readonly definition: TaskDefinition,
    readonly reporter: Reporter,
  ) {}

  get task(): RunningTask {
    this.#task ??= new RunningTask(this);
    return this.#task;
  }

  get payload(): Uint8Array {
    const field = new Fields(this.data, this.start, this.end);
    return field.seek(PAYLOAD) ? this.data.subarray(field.start, field.end) : NO_BYTES;
  }

  /** Made on demand, since it costs more than the rest of a delivery. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.interruption) this.#controller.abort(this.interruption);
    return this.#controller.signal;
  }

  interrupt(why: Interruption): void {
    this.interruption ??= new Interrupted(why);
    this.#controller?.abort(this.interruption);
    this.emitter?.onDrained();
  }
}

export class RunningTask<Input = unknown, Parsed = Input> extends Task<Input, never> {
  readonly #job: Job;

  constructor(job: Job) {
    super(() => fromBinary(TaskSchema, job.data.subarray(job.start, job.end)), job.definition);
    this.#job = job;
  }

  /** The payload, as its schema has parsed it. */
  get input(): Parsed {
    return this.#job.input as Parsed;
  }

  /** Whether the task is dead if this attempt fails. */
  get isLastAttempt(): boolean {
    return this.message.lastAttempt;
  }

  /** Fires on a cancel, a time-out, a lost lease, and when a stopping worker's grace ends. */
  get signal(): AbortSignal {
    return this.#job.signal;
  }

  /**
   * Shows any JSON up to 4 KiB as this task's `progress`, within a second. Any other value is
   * dropped with a warning, since a report must not fail the work.
   */
  reportProgress(value: unknown): void {
    this.#job.reporter.progress(this.#job, value);
  }

  /**
   * Adds any JSON to the task's output, which callers read with `stream`. It throws at once for a
   * value that cannot be sent. The promise waits for the cluster only while a buffer is full.
   */
  emit(value: unknown): Promise<void> {
    return this.#job.reporter.emit(this.#job, value);
  }
}
