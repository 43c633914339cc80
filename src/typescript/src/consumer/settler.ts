/** Sends settlements in batches, and repeats them until they are answered. */

import { ShardqError } from "../errors.js";
import { SettleOutcome } from "../gen/shardq/v1/task_pb.js";
import { nameOf } from "../model/task.js";
import { Pacer } from "../protocol/pacer.js";
import { isSuccess, serialize } from "./actions.js";
import type { Delivery } from "./delivery.js";
import type { Log } from "./messages.js";
import type { OutputSender } from "./output.js";
import type { Answer, Settlement, Settling } from "./settling.js";

type Decided = Delivery & Settlement;

/** Called after each try, with the outcome of each delivery that was answered. */
export type OnTried = (tried: [Delivery, SettleOutcome | undefined][]) => void;

export class Settler {
  readonly #settling: Settling;
  readonly #output: OutputSender;
  readonly #onTried: OnTried;
  readonly #log: Log;
  readonly #pacer = new Pacer<Decided>((deliveries) => this.#send(deliveries, false));
  #unanswered: Decided[] = [];
  #isRepeating = false;

  constructor(settling: Settling, output: OutputSender, onTried: OnTried, log: Log) {
    this.#settling = settling;
    this.#output = output;
    this.#onTried = onTried;
    this.#log = log;
  }

  /** The first decision about a delivery stands. Returns whether this is it. */
  add(delivery: Delivery, action: Uint8Array): boolean {
    if (delivery.action) return false;
    delivery.action = action;
    // Output can be stored only under the lease, which the settlement ends.
    this.#output.whenDrained(delivery, () => {
      // A task that seemed to end well would hide that its output is cut short.
      const refusal = delivery.unheardRefusal;
      if (refusal && isSuccess(action)) {
        const error = `its output was refused: ${refusal.error}`;
        const permanent = refusal.reason !== "UPGRADE_NEEDED";
        this.#overrule(delivery as Decided, { error, permanent, uncaught: permanent });
      } else {
        this.#pacer.add(delivery as Decided);
      }
    });
    return true;
  }

  /** One repeat at a time, so that a shard that is down ties up one request. */
  async repeatUnanswered(): Promise<void> {
    if (this.#isRepeating || !this.#unanswered.length) return;
    this.#isRepeating = true;
    await this.#send(this.#unanswered.splice(0), true);
    this.#isRepeating = false;
  }

  async #send(deliveries: Decided[], isRepeat: boolean): Promise<void> {
    const answers = await this.#settling.send(deliveries);
    const tried: Parameters<OnTried>[0] = [];
    let failure: ShardqError | undefined;
    let stale = 0;
    deliveries.forEach((delivery, index) => {
      const answer = answers[index] as Answer;
      if (answer instanceof ShardqError) {
        failure = answer;
        delivery.wasRepeated = true;
        this.#unanswered.push(delivery);
        tried.push([delivery, undefined]);
      } else if (answer.outcome === SettleOutcome.REJECTED && !delivery.overruled) {
        // Another attempt would repeat the work, and end alike.
        const error = `the outcome was refused: ${answer.error}`;
        this.#overrule(delivery, { error, permanent: true });
      } else {
        if (answer.outcome === SettleOutcome.STALE) stale++;
        tried.push([delivery, answer.outcome]);
      }
    });
    this.#onTried(tried);
    if (isRepeat) return;
    if (failure) this.#log("warn", `cannot settle some tasks yet: ${failure.message}`);
    if (stale) this.#log("warn", `${stale} tasks lost their leases before they ended (STALE)`);
  }

  #overrule(delivery: Decided, value: { error: string; permanent: boolean; uncaught?: boolean }) {
    const fate = value.permanent ? "dies" : "fails";
    this.#log("warn", `${nameOf(delivery.decode())} ${fate}, as ${value.error}`);
    delivery.overruled = value;
    delivery.action = serialize({ case: "fail", value });
    this.#pacer.add(delivery);
  }
}
