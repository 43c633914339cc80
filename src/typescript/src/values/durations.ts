/** Lengths of time. The text is read as the command line reads it. */

import { create } from "@bufbuild/protobuf";
import { DurationSchema, type Duration as ProtoDuration } from "@bufbuild/protobuf/wkt";
import { InvalidArgument } from "../errors.js";

/** Milliseconds, or text such as `"90s"`, `"2h30m"`, `"3 days"` or `"PT1.5H"`. */
export type Duration = number | string;

const UNITS = new Map(
  Object.entries({
    us: 0.001,
    "ms millisecond milliseconds": 1,
    "s sec secs second seconds": 1000,
    "m min mins minute minutes": 60_000,
    "h hr hrs hour hours": 3_600_000,
    "d day days": 86_400_000,
    "w week weeks": 604_800_000,
  }).flatMap(([names, ms]) => names.split(" ").map((name) => [name, ms] as const)),
);
const NUMBER = String.raw`(?:\d{1,20}(?:\.\d+)?|\.\d+)`;
const BARE = new RegExp(`^${NUMBER}$`);
const PART = new RegExp(String.raw`(${NUMBER})\s*([A-Za-z]+)\s*`, "g");
const ISO = new RegExp(`^P(?=.)(?:${NUMBER}[WD])*(?:T(?:${NUMBER}[HMS])+)?$`, "i");
const LONGEST_MS = 10_000 * 365 * 86_400_000;

export function toMilliseconds(duration: Duration, name: string): number {
  const ms = typeof duration === "string" ? parse(duration.trim()) : duration;
  if (typeof ms !== "number" || Number.isNaN(ms)) {
    throw new InvalidArgument(
      `${name} is ${JSON.stringify(String(duration).slice(0, 60))}, which is not a duration; ` +
        'give milliseconds, or text like "90s", "2h30m" or "3d" (units: ms, s, m, h, d, w)',
    );
  }
  return ms;
}

/** `Infinity` is allowed. */
export function positiveMilliseconds(duration: Duration, name: string): number {
  const ms = toMilliseconds(duration, name);
  if (ms <= 0) throw new InvalidArgument(`${name} is ${ms} ms; must be above 0`);
  return ms;
}

export function toProtoDuration(duration: Duration, name: string): ProtoDuration {
  const ms = toMilliseconds(duration, name);
  if (Math.abs(ms) > LONGEST_MS) {
    throw new InvalidArgument(`${name} is too long; the limit is 10,000 years`);
  }
  const seconds = Math.trunc(ms / 1000);
  const nanos = Math.trunc((ms - seconds * 1000) * 1e6);
  return create(DurationSchema, { seconds: BigInt(seconds), nanos });
}

function parse(text: string): number {
  if (BARE.test(text)) return Number(text) * 1000;
  const parts = ISO.test(text) ? text.slice(1).toLowerCase().replace("t", "") : text;
  if (!parts || parts.replace(PART, "")) return Number.NaN;
  let ms = 0;
  for (const [, count, unit = ""] of parts.matchAll(PART)) {
    // A capital M is months to some and minutes to others.
    ms += Number(count) * (UNITS.get(unit === "M" ? "" : unit.toLowerCase()) ?? Number.NaN);
  }
  return ms;
}
