/** JSON that arrives as it was sent, or is refused. No bytes at all stand for `undefined`. */

import { DecodeError, InvalidArgument, messageOf, withReason } from "../errors.js";
import { MAX_PAYLOAD_BYTES } from "../limits.js";
import { isPlainObject } from "./checks.js";

export const NO_BYTES: Uint8Array = new Uint8Array();

// The limit of Python's parser. It also ends the walk of a value that contains itself.
const DEEPEST = 200;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const LONG_INTEGER = /^-?\d{16,}$/;
const SLAB_BYTES = 64 << 10;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true });
let slab = NO_BYTES;

export function encodeJson(value: unknown, name: string): Uint8Array {
  if (value === undefined) return NO_BYTES;
  const fault = faultIn(value, 0);
  if (fault) {
    throw new InvalidArgument(
      `${name} would not arrive as it was sent: ${fault.path.slice(0, 200) || "it"} is ` +
        `${fault.what}; send only plain objects, arrays, strings, finite numbers, booleans and null`,
    );
  }
  return checkedSize(utf8(JSON.stringify(value)), name);
}

/** A short text becomes a view of a shared slab, since a buffer of its own costs more than JSON. */
function utf8(text: string): Uint8Array {
  const most = 3 * text.length;
  if (most > SLAB_BYTES / 8) return encoder.encode(text);
  if (slab.length < most) slab = new Uint8Array(SLAB_BYTES);
  const data = slab.subarray(0, encoder.encodeInto(text, slab).written);
  slab = slab.subarray(data.length);
  return data;
}

export function checkedSize(data: Uint8Array, name: string): Uint8Array {
  if (data.length <= MAX_PAYLOAD_BYTES) return data;
  const message =
    `${name} is ${data.length} bytes, over the highest max_payload of ${MAX_PAYLOAD_BYTES}; ` +
    "store it elsewhere and send a reference";
  throw withReason(new InvalidArgument(message), "PAYLOAD_TOO_LARGE");
}

export function decodeJson(data: Uint8Array, name: string): unknown {
  if (data.length === 0) return undefined;
  let text: string;
  let value: unknown;
  try {
    text = decoder.decode(data);
    value = JSON.parse(text);
  } catch (error) {
    // The parser's message quotes the data. Errors are logged, and payloads must not be.
    const cause = error instanceof SyntaxError ? "its syntax is wrong" : messageOf(error);
    throw new DecodeError(`${name} is not JSON: ${cause}; read other data with the schema "bytes"`);
  }
  if (hasHugeNumber(value, 0) && text.match(STRING_OR_NUMBER)?.some(isRounded)) {
    throw new DecodeError(`${name} has a number that JavaScript would round; send it as a string`);
  }
  return value;
}

interface Fault {
  path: string;
  what: string;
}

function faultIn(value: unknown, depth: number): Fault | undefined {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return undefined;
  if (typeof value === "number" && Number.isFinite(value)) return undefined;
  if (depth >= DEEPEST) return { path: "", what: `circular, or nested over ${DEEPEST} deep` };
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const fault = faultIn(value[index], depth + 1);
      if (fault) return { path: `[${index}]${fault.path}`, what: fault.what };
    }
    return undefined;
  }
  if (!isPlainObject(value)) return { path: "", what: describe(value) };
  for (const key of Object.keys(value)) {
    const fault = faultIn(value[key], depth + 1);
    if (fault) return { path: `.${key}${fault.path}`, what: fault.what };
  }
  return undefined;
}

function describe(value: unknown): string {
  if (value === undefined || typeof value === "number") return String(value);
  return `a ${typeof value === "object" ? value?.constructor?.name : typeof value}`;
}

function hasHugeNumber(value: unknown, depth: number): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (typeof value !== "object" || value === null) return false;
  if (depth > DEEPEST) return true;
  if (Array.isArray(value)) return value.some((each) => hasHugeNumber(each, depth + 1));
  for (const key in value) if (hasHugeNumber(value[key as keyof object], depth + 1)) return true;
  return false;
}

/** Other languages have integers of 64 bits and more. */
function isRounded(token: string): boolean {
  if (token.startsWith('"')) return false;
  const number = Number(token);
  return !Number.isFinite(number) || (LONG_INTEGER.test(token) && String(number) !== token);
}
