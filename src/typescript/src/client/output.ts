/** Follows what a task's handler emits. */

import type { Bounds } from "../protocol/transport.js";
import { decodeJson } from "../values/json.js";
import type { Caller, WaitOptions } from "./caller.js";
import type { Names } from "./changes.js";

// Within the minute that proxies wait for an answer.
const WAIT_SECONDS = 20;

export interface StreamOptions extends WaitOptions {
  /** To resume: only the items with a higher `number`. */
  after?: number | undefined;
}

export interface OutputItem {
  /** Counted from 1, without gaps. */
  number: number;
  attempt: number;
  /** Rises whenever a handler starts over, also where `attempt` does not. */
  delivery: number;
  value: unknown;
}

export async function* follow(caller: Caller, names: Names, after: number, bounds: Bounds) {
  let place = { after: BigInt(after), outputId: "" };
  const wait = { seconds: BigInt(WAIT_SECONDS) };
  for (;;) {
    const patience = performance.now() + WAIT_SECONDS * 1000 + caller.timeout;
    const deadline = Math.min(bounds.deadline, patience);
    const page = await caller.call(
      "ReadOutput",
      { ...names, ...place, wait },
      { ...bounds, deadline },
    );
    for (const { number, attempt, delivery, value } of page.items) {
      const item = { attempt, delivery, value: decodeJson(value, "an item of output") };
      yield { number: Number(number), ...item } satisfies OutputItem;
    }
    if (page.ended) return;
    place = { after: page.nextAfter, outputId: page.outputId };
  }
}
