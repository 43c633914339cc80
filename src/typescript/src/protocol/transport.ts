/** A way to the routers, and the rule for trying a call again. */

import type { DescMethod, Message } from "@bufbuild/protobuf";
import { Unavailable } from "../errors.js";
import { sleep } from "../values/timers.js";
import { isRepeatable } from "./methods.js";
import { statusOf } from "./statuses.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;

export interface Bounds {
  /** A value of `performance.now()`, or `Infinity`. */
  deadline: number;
  signal?: AbortSignal | undefined;
}

export interface Transport {
  readonly routerCount: number;
  readonly isClosed: boolean;
  /** No router begins it more than once. After a failure, the next attempt goes to another. */
  attempt(method: DescMethod, request: Message, bounds: Bounds): Promise<Message>;
  close(): void;
}

export function pauseAfter(failures: number): number {
  const ceiling = Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), LONGEST_PAUSE_MS);
  return ceiling * (0.5 + Math.random() / 2);
}

/** Goes round the routers until one answers, with a pause after each round. */
export async function persist(
  transport: Transport,
  method: DescMethod,
  request: Message,
  bounds: Bounds,
): Promise<Message> {
  for (let failures = 1; ; failures++) {
    try {
      return await transport.attempt(method, request, bounds);
    } catch (error) {
      const isSafe = statusOf(error)?.refused || isRepeatable(method, request);
      if (!(error instanceof Unavailable && isSafe) || transport.isClosed) throw error;
      const rounds = failures / transport.routerCount;
      const pause = Number.isInteger(rounds) ? pauseAfter(rounds) : 0;
      // A last try with no time to run would hide the cause behind a time-out.
      if (!hasTimeAfter(pause, bounds)) throw error;
      await sleep(pause, bounds.signal);
      if (!hasTimeAfter(0, bounds)) throw error;
    }
  }
}

function hasTimeAfter(pause: number, { deadline }: Bounds): boolean {
  return performance.now() + pause + FIRST_PAUSE_MS <= deadline;
}
