/**
 * Between a value and its bytes, under any Standard Schema.
 *
 * What travels is the schema's input, as it was given. The sender only checks it, and the receiver
 * gets the schema's output. So a transform is applied once.
 */

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { DecodeError, InvalidArgument } from "../errors.js";
import { checkedSize, decodeJson, encodeJson } from "./json.js";

export type Schema<Sent = unknown, Received = Sent> = StandardSchemaV1<Sent, Received>;

/** Most schemas answer at once, and a promise for each task would cost more than they do. */
export type Eventually<T> = T | Promise<T>;

export function andThen<T, U>(value: Eventually<T>, next: (value: T) => Eventually<U>) {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** For a payload or a result that is not JSON. */
export const bytes: Schema<Uint8Array> = {
  "~standard": {
    version: 1,
    vendor: "shardq",
    validate: (value) =>
      Object.prototype.toString.call(value) === "[object Uint8Array]"
        ? { value: value as Uint8Array }
        : { issues: [{ message: "expected a Uint8Array" }] },
  },
};

export function encode(value: unknown, name: string, schema?: Schema): Eventually<Uint8Array> {
  if (!schema) return encodeJson(value, name);
  const json = schema === bytes ? undefined : encodeJson(value, name);
  return andThen(schema["~standard"].validate(value), ({ issues }) => {
    if (issues) throw new InvalidArgument(misfit(name, issues));
    // A copy, since the caller may reuse its buffer before the request is sent.
    return json ?? new Uint8Array(checkedSize(value as Uint8Array, name));
  });
}

/** As it was sent: unchecked, and before any transform. */
export function decodeUnchecked(data: Uint8Array, name: string, schema?: Schema): unknown {
  // A copy, since `data` is a view of a buffer that holds other tasks too.
  return schema === bytes ? data.slice() : decodeJson(data, name);
}

export function decode(data: Uint8Array, name: string, schema?: Schema): Eventually<unknown> {
  const value = decodeUnchecked(data, name, schema);
  if (!schema) return value;
  return andThen(schema["~standard"].validate(value), (result) => {
    if (!result.issues) return result.value;
    const error = new DecodeError(misfit(name, result.issues));
    if (value !== undefined && value !== null) throw error;
    // Python has only None for both, and sends it as `null` or as no bytes.
    return andThen(schema["~standard"].validate(value === null ? undefined : null), (other) => {
      if (other.issues) throw error;
      return other.value;
    });
  });
}

function misfit(name: string, issues: readonly StandardSchemaV1.Issue[]): string {
  const faults = issues.slice(0, 10).map(({ path, message }) => {
    const keys = path?.map((part) => String(typeof part === "object" ? part.key : part));
    return keys?.length ? `${keys.join(".")}: ${message}` : message;
  });
  return `${name} does not fit its schema: ${faults.join("; ")}`;
}
