/** Sends a batch in as many requests as the way to the router needs. */

import { ShardqError } from "../errors.js";

// After this time a large batch is tried again, since the limit may have been raised.
const REMEMBERED_MS = 300_000;

/** A proxy does not state its limit, so its refusals are remembered. */
export class Splitter<Item> {
  readonly #sizeOf: (item: Item) => number;
  #refusedSize = Number.POSITIVE_INFINITY;
  #forgetAt = 0;

  constructor(sizeOf: (item: Item) => number) {
    this.#sizeOf = sizeOf;
  }

  /**
   * Yields consecutive parts of `items`, each with its answer or its error. A part that is refused
   * for its size wrote nothing, and is halved. So only a single item comes with that refusal.
   */
  async *inParts<Answer>(
    items: Item[],
    send: (part: Item[]) => Promise<Answer>,
  ): AsyncGenerator<[Item[], Answer | ShardqError]> {
    const unsent = items.length ? [items] : [];
    for (let part = unsent.pop(); part; part = unsent.pop()) {
      const half = part.length >> 1;
      if (!half || this.#allows(part)) {
        const answer = await send(part).catch(asAnswer);
        if (!(half && isTooLarge(answer))) {
          yield [part, answer];
          continue;
        }
        this.#refusedSize = this.#total(part);
        this.#forgetAt = performance.now() + REMEMBERED_MS;
      }
      unsent.push(part.slice(half), part.slice(0, half));
    }
  }

  #allows(part: Item[]): boolean {
    return performance.now() > this.#forgetAt || this.#total(part) <= this.#refusedSize / 2;
  }

  #total(part: Item[]): number {
    return part.reduce((size, item) => size + this.#sizeOf(item), 0);
  }
}

export function isTooLarge(answer: unknown): boolean {
  return answer instanceof ShardqError && answer.reason === "REQUEST_TOO_LARGE";
}

function asAnswer(error: unknown): ShardqError {
  if (error instanceof ShardqError) return error;
  throw error;
}
