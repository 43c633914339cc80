// Records as history.py does. Times are microseconds since 1970.
import { openSync, writeSync } from "node:fs";

export const terms = JSON.parse(process.argv[2]);
export const now = () => Date.now() * 1000;
export const micros = ({ seconds, nanos }) => Number(seconds) * 1e6 + Math.floor(nanos / 1000);

// The clock gives whole milliseconds. Rounded so, a call surely lies between its start and its end.
export const soon = () => now() + 1000;

const file = openSync(`${terms.folder}/${now()}-${process.pid}.jsonl`, "a");
const write = (event) => writeSync(file, `${JSON.stringify(event)}\n`);
let events = 0;

/** Returns a function that records the event's end. */
export function begin(kind, facts) {
  const n = events++;
  write({ n, kind, start: now(), sdk: "typescript", ...facts });
  return (result) => write({ n, end: soon(), ...result });
}
