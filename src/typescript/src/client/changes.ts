/** The requests that change a task that exists, for a router and for the outbox alike. */

import { create } from "@bufbuild/protobuf";
import {
  CancelRequestSchema,
  RescheduleRequestSchema,
  SignalRequestSchema,
} from "../gen/shardq/v1/task_service_pb.js";
import { toWhen, type When } from "../model/new-task.js";
import type { Task } from "../model/task.js";
import { checkedText, refuseUnknown } from "../values/checks.js";
import { randomId } from "../values/ids.js";
import { encodeJson } from "../values/json.js";

/** A task's identity. */
export interface Names {
  readonly queue: string;
  readonly key: string;
  readonly group: string;
}

export interface InGroup {
  /** Required if the task has one. */
  group?: string | undefined;
}

export interface ChangeOptions {
  /** If the task has changed since this was read, the call fails with `CHANGED_SINCE_READ`. */
  expect?: Task | undefined;
  /** Calls for one task that share it apply once. By default each has its own. */
  requestId?: string | undefined;
}

export interface SignalOptions {
  /** For a workflow's `flow.signal`. Without one, it wakes a parked task. */
  name?: string | undefined;
  error?: string | undefined;
}

export function namesOf(queue: string, key: string, group = ""): Names {
  return { queue, key: checkedText(key, "key"), group: checkedText(group, "group") };
}

export function cancelRequest(names: Names, options: ChangeOptions) {
  return create(CancelRequestSchema, change(names, options));
}

export function rescheduleRequest(names: Names, options: ChangeOptions & When) {
  const common = change(names, options, "delay", "dueTime");
  return create(RescheduleRequestSchema, { ...common, when: toWhen(options) });
}

export function signalRequest(names: Names, data: unknown, options: ChangeOptions & SignalOptions) {
  return create(SignalRequestSchema, {
    ...change(names, options, "name", "error"),
    data: encodeJson(data, "the signal's data"),
    name: checkedText(options.name ?? "", "name"),
    error: options.error ?? "",
  });
}

function change({ queue, key, group }: Names, options: ChangeOptions, ...more: string[]) {
  refuseUnknown(options, ["expect", "requestId", ...more]);
  const requestId = checkedText(options.requestId || randomId(), "requestId");
  if (!options.expect) return { queue, key, group, requestId };
  const { id, state, attempt, dueTime, flow } = options.expect.message;
  const expect = { id, state, attempt, flowSteps: flow?.steps ?? 0, ...(dueTime && { dueTime }) };
  return { queue, key, group, requestId, expect };
}
