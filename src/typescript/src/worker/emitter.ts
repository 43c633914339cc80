/** One attempt's output on the application's thread: its limits, and the wait for room. */

import { FailedPrecondition, InvalidArgument, withReason } from "../errors.js";
import { MAX_OUTPUT_BYTES, MAX_OUTPUT_ITEM_BYTES } from "../limits.js";
import { encodeJson } from "../values/json.js";

const BUFFER_BYTES = 4 << 20;
// What a value takes in memory beyond its bytes, roughly.
const VALUE_BYTES = 100;
const ROOM = Promise.resolve();

/** With `wantsDrained`, the consumer says when the cluster has every value so far. */
export type SendOutput = (data: Uint8Array, wantsDrained: boolean) => void;

const full = (message: string) => withReason(new FailedPrecondition(message), "OUTPUT_FULL");

export class Emitter {
  /** Set once the cluster has refused a value. */
  refusal: Error | undefined;
  readonly #send: SendOutput;
  #total = 0;
  #buffered = 0;
  #room = ROOM;
  #makeRoom: (() => void) | undefined;

  constructor(send: SendOutput) {
    this.#send = send;
  }

  emit(value: unknown): Promise<void> {
    const data = encodeJson(value, "the output");
    if (!data.length) throw new InvalidArgument("the output is undefined; emit any JSON");
    if (data.length > MAX_OUTPUT_ITEM_BYTES) {
      throw full(`the output is ${data.length} bytes, over the limit of 1 MiB for one item`);
    }
    if (this.#total + data.length > MAX_OUTPUT_BYTES) {
      throw full("the task's output is at its limit of 16 MiB");
    }
    this.#total += data.length;
    this.#buffered += data.length + VALUE_BYTES;
    const becomesFull = this.#buffered > BUFFER_BYTES && !this.#makeRoom;
    if (becomesFull) {
      this.#room = new Promise((resolve) => {
        this.#makeRoom = resolve;
      });
    }
    this.#send(data.slice(), becomesFull);
    return this.#room;
  }

  onDrained(): void {
    this.#makeRoom?.();
    this.#makeRoom = undefined;
    this.#buffered = 0;
  }
}
