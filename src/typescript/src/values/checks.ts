/** Checks of arguments, for what protobuf would alter in silence and for callers without types. */

import { type Timestamp, timestampFromDate } from "@bufbuild/protobuf/wkt";
import { InvalidArgument } from "../errors.js";

/** Half of a surrogate pair would become U+FFFD, and two keys would name one task. */
export function checkedText(text: string, name: string): string {
  if (typeof text !== "string") {
    throw new InvalidArgument(`${name} must be a string, and its type is ${typeof text}`);
  }
  if (!text.isWellFormed()) throw new InvalidArgument(`${name} has half of a surrogate pair`);
  return text;
}

export function checkedHeaders(headers: Readonly<Record<string, string>>): Record<string, string> {
  if (!isPlainObject(headers)) throw new InvalidArgument("headers must be a plain object");
  for (const [name, value] of Object.entries(headers)) {
    checkedText(value, `the header ${checkedText(name, "a header's name")}`);
  }
  return { ...headers };
}

export function checkedInteger(value: number, name: string, least: number, most: number): number {
  if (Number.isInteger(value) && least <= value && value <= most) return value;
  throw new InvalidArgument(`${name} is ${value}; must be a whole number from ${least} to ${most}`);
}

export function checkedTime(time: Date, name: string): Timestamp {
  const year = time?.getUTCFullYear?.();
  if (year >= 1 && year <= 9999) return timestampFromDate(time);
  throw new InvalidArgument(`${name} must be a valid Date in the years 1 to 9999`);
}

/** A bare delay or time has no properties, and would be taken for no options at all. */
export function checkedOptions<Options>(options: Options): Options {
  if (typeof options === "object" && options !== null && !("getTime" in options)) return options;
  throw new InvalidArgument('options must be an object with their names, such as { delay: "1m" }');
}

/** A misspelt option would otherwise be ignored. */
export function refuseUnknown(options: object, known: readonly string[]): void {
  for (const name in checkedOptions(options)) {
    if (!known.includes(name)) {
      throw new InvalidArgument(`there is no option ${name}; there are: ${known.join(", ")}`);
    }
  }
}

/** Also one from another realm, as under Jest. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || !prototype || !Object.getPrototypeOf(prototype);
}
