/** Calls as the rows that the outbox's SQL function takes. */

import { base64Encode } from "@bufbuild/protobuf/wire";
import { timestampDate } from "@bufbuild/protobuf/wkt";
import { InvalidArgument } from "../../errors.js";
import { type NewTask, OnConflict } from "../../gen/shardq/v1/task_pb.js";
import { wordOf } from "../../model/task.js";
import { NO_BYTES } from "../../values/json.js";
import type { Names } from "../changes.js";

export type Row = Record<string, unknown>;

export function rowOf(
  action: "enqueue" | "publish" | "cancel" | "reschedule" | "signal",
  { queue, key, group, when }: Names & { when?: NewTask["when"] },
  payload = NO_BYTES,
  options: Record<string, unknown> = {},
): Row {
  const row: Row = {
    action,
    queue,
    key,
    task_group: group,
    payload: base64Encode(payload),
    options,
  };
  if (when?.case === "dueTime") row.due_time = timestampDate(when.value);
  if (when?.case === "delay") {
    row.delay = `${when.value.seconds} seconds ${Math.round(when.value.nanos / 1000)} microseconds`;
  }
  return row;
}

export function rowOfTask(action: "enqueue" | "publish", task: NewTask, allowUnrouted?: boolean) {
  const options = {
    tenant: task.tenant || undefined,
    priority: task.priority || undefined,
    max_attempts: task.maxAttempts,
    headers: Object.keys(task.headers).length ? task.headers : undefined,
    on_conflict: task.onConflict ? wordOf(OnConflict, task.onConflict) : undefined,
    request_id: task.requestId || undefined,
    allow_unrouted: allowUnrouted,
  };
  const expiry = task.expireTime && timestampDate(task.expireTime);
  return { ...rowOf(action, task, task.payload, options), expire_time: expiry };
}

/** A NUL would be an error in Postgres, and so would end the caller's transaction. */
export function encodeRows(rows: Row[]): string {
  return JSON.stringify(rows, (name, value) => {
    if (name.includes("\0") || (typeof value === "string" && value.includes("\0"))) {
      throw new InvalidArgument(`${JSON.stringify(name)} has a NUL, which Postgres cannot store`);
    }
    return value;
  });
}
