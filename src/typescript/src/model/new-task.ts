/** A task that is still to be enqueued. */

import { create } from "@bufbuild/protobuf";
import { InvalidArgument } from "../errors.js";
import {
  type NewTask as NewTaskMessage,
  NewTaskSchema,
  OnConflict,
} from "../gen/shardq/v1/task_pb.js";
import {
  checkedHeaders,
  checkedInteger,
  checkedText,
  checkedTime,
  refuseUnknown,
} from "../values/checks.js";
import { type Duration, toProtoDuration } from "../values/durations.js";
import { randomId } from "../values/ids.js";
import { andThen, type Eventually, encode } from "../values/schemas.js";
import { definitionOf, type Target, type TaskDefinition } from "./definition.js";

/** When a task is due: give at most one. Default: now. */
export interface When {
  delay?: Duration | undefined;
  dueTime?: Date | undefined;
}

export interface TaskOptions extends When {
  /** Your name for the task. Default: a random one. */
  key?: string | undefined;
  /** The tasks of a group run one at a time, in order. */
  group?: string | undefined;
  tenant?: string | undefined;
  /** No attempt starts later. */
  expireTime?: Date | undefined;
  /** -9 to 9. A higher one goes first. */
  priority?: number | undefined;
  /** In place of the queue's. 0 retries for ever. */
  maxAttempts?: number | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** What to do if the key exists. Default: `"keep"`. */
  onConflict?: "keep" | "ensure" | "coalesce" | "replace" | undefined;
  /** Calls for one key that share it apply once. By default each has its own. */
  requestId?: string | undefined;
}

const OPTIONS = [
  "key",
  "group",
  "tenant",
  "delay",
  "dueTime",
  "expireTime",
  "priority",
  "maxAttempts",
  "headers",
  "onConflict",
  "requestId",
] satisfies (keyof TaskOptions)[];

const CONFLICT_MODES = new Map([
  ["keep", OnConflict.KEEP],
  ["ensure", OnConflict.ENSURE],
  ["coalesce", OnConflict.COALESCE],
  ["replace", OnConflict.REPLACE],
]);

/** The arguments of `enqueue` as a value, for batches and follow-ups. Make it with `newTask`. */
export class NewTask {
  constructor(
    readonly definition: TaskDefinition,
    readonly input: unknown,
    readonly options: TaskOptions,
  ) {}
}

export function newTask<Input>(
  target: Target<Input, unknown, unknown>,
  input: NoInfer<Input>,
  options: TaskOptions = {},
): NewTask {
  return new NewTask(definitionOf(target), input, options);
}

/** Its key and its request id are empty unless the options have them. */
export function toMessage(task: NewTask): Eventually<NewTaskMessage> {
  if (!(task instanceof NewTask)) throw new InvalidArgument("expected a value from newTask()");
  const message = create(NewTaskSchema);
  message.queue = task.definition.queue;
  applyOptions(message, task.options);
  return andThen(encode(task.input, "the payload", task.definition.input), (payload) => {
    message.payload = payload;
    return message;
  });
}

function applyOptions(message: NewTaskMessage, options: TaskOptions): void {
  refuseUnknown(options, OPTIONS);
  const { key, group, tenant, expireTime, priority, maxAttempts, headers, onConflict } = options;
  if (key !== undefined) message.key = checkedText(key, "key");
  if (group !== undefined) message.group = checkedText(group, "group");
  if (tenant !== undefined) message.tenant = checkedText(tenant, "tenant");
  if (expireTime !== undefined) message.expireTime = checkedTime(expireTime, "expireTime");
  if (priority !== undefined) message.priority = checkedInteger(priority, "priority", -9, 9);
  if (headers !== undefined) message.headers = checkedHeaders(headers);
  if (maxAttempts !== undefined) {
    message.maxAttempts = checkedInteger(maxAttempts, "maxAttempts", 0, 2 ** 31 - 1);
  }
  if (options.requestId !== undefined) {
    if (!key)
      throw new InvalidArgument("give a key with requestId, so that a repeat names its task");
    message.requestId = checkedText(options.requestId, "requestId");
  }
  if (onConflict !== undefined) {
    const mode = CONFLICT_MODES.get(onConflict);
    if (!mode) {
      const modes = [...CONFLICT_MODES.keys()].join(", ");
      throw new InvalidArgument(`onConflict is ${onConflict}; must be one of ${modes}`);
    }
    message.onConflict = mode;
  }
  message.when = toWhen(options);
}

export function toWhen({ delay, dueTime }: When): NewTaskMessage["when"] {
  if (delay === undefined) {
    if (dueTime === undefined) return { case: undefined };
    return { case: "dueTime", value: checkedTime(dueTime, "dueTime") };
  }
  if (dueTime !== undefined) throw new InvalidArgument("give dueTime or delay, not both");
  return { case: "delay", value: toProtoDuration(delay, "delay") };
}

/** Done before the first try, so that every repeat names the same task and is known as a repeat. */
export function identify(message: NewTaskMessage): NewTaskMessage {
  // Each task has an id of its own, so that a batch can be split or merged between two tries.
  message.requestId ||= randomId();
  // A task without a key had no id either, so this is random.
  message.key ||= message.requestId;
  return message;
}

/** Near enough to cut batches by. */
export function sizeOf(message: NewTaskMessage): number {
  let size = message.payload.length + message.queue.length + message.key.length + 64;
  for (const name in message.headers) size += name.length + (message.headers[name]?.length ?? 0);
  return size + message.group.length + message.tenant.length;
}
