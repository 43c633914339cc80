/** Extends the leases of one handler's tasks, and passes on what the answers say. */

import { timestampMs } from "@bufbuild/protobuf/wkt";
import { ShardqError } from "../errors.js";
import { SettleOutcome } from "../gen/shardq/v1/task_pb.js";
import { inBatches } from "../protocol/pacer.js";
import { EXTEND, serialize } from "./actions.js";
import type { Delivery } from "./delivery.js";
import type { Interruption } from "./messages.js";
import { type Settling, sizeOf } from "./settling.js";

// A broken stream cuts leases to 5 s, so they are extended this often however long they are.
const LONGEST_PERIOD_MS = 1500;
const SHORTEST_PERIOD_MS = 100;
// Rounds overlap, so that one that waits for a dead shard does not cost the others their leases.
const MOST_ROUNDS = 24;
const BETWEEN_PROGRESS_MS = 500;

export type Interrupt = (deliveries: Delivery[], why: Interruption) => void;

export class LeaseKeeper {
  readonly #settling: Settling;
  readonly #interrupt: Interrupt;
  #period = LONGEST_PERIOD_MS;
  #lastRound = 0;
  #lastProgressRound = 0;
  #hasProgress = false;
  #rounds = 0;

  constructor(settling: Settling, interrupt: Interrupt) {
    this.#settling = settling;
    this.#interrupt = interrupt;
  }

  /** The queue's own lease may apply, and may change. */
  learnLength(delivery: Delivery): void {
    const { leaseStartTime, leaseExpireTime, dueTime } = delivery.decode();
    if (!leaseExpireTime || !dueTime) return;
    // The due time is by the shard's clock, and bounds the damage if ours is behind.
    const start = leaseStartTime
      ? timestampMs(leaseStartTime)
      : Math.max(Date.now(), timestampMs(dueTime));
    const quarter = (timestampMs(leaseExpireTime) - start) / 4;
    this.#period = Math.min(Math.max(quarter, SHORTEST_PERIOD_MS), LONGEST_PERIOD_MS);
  }

  extendSoon(): void {
    this.#lastRound = Number.NEGATIVE_INFINITY;
  }

  noteProgress(delivery: Delivery, data: Uint8Array): void {
    delivery.unsentProgress = data;
    this.#hasProgress = true;
  }

  runOnce(held: Iterable<Delivery>, now: number): void {
    if (this.#rounds >= MOST_ROUNDS) return;
    let isDue: (delivery: Delivery) => unknown;
    if (now - this.#lastRound >= this.#period) {
      this.#lastRound = now;
      // Quick tasks end before they are old enough, and are never extended.
      isDue = (delivery) => delivery.receivedAt < now - this.#period / 4;
    } else if (this.#hasProgress && now - this.#lastProgressRound >= BETWEEN_PROGRESS_MS) {
      this.#hasProgress = false;
      this.#lastProgressRound = now;
      isDue = (delivery) => delivery.unsentProgress;
    } else {
      return;
    }
    const due = [...held].filter((delivery) => !delivery.isLost && isDue(delivery));
    if (due.length) void this.#extend(due);
  }

  async #extend(deliveries: Delivery[]): Promise<void> {
    const reports = deliveries.map((delivery) => delivery.unsentProgress);
    const extensions = deliveries.map(({ token, unsentProgress: progress }) => {
      return {
        token,
        action: progress ? serialize({ case: "extend", value: { progress } }) : EXTEND,
      };
    });
    this.#rounds++;
    // All at once, since each request may wait seconds for a shard that is down.
    const sent = inBatches(extensions, sizeOf).map((batch) => this.#settling.send(batch));
    const answers = (await Promise.all(sent)).flat();
    this.#rounds--;
    const cancelled: Delivery[] = [];
    const lost: Delivery[] = [];
    deliveries.forEach((delivery, index) => {
      const answer = answers[index];
      if (!answer || answer instanceof ShardqError) return;
      if (delivery.unsentProgress === reports[index]) delivery.unsentProgress = undefined;
      if (answer.outcome === SettleOutcome.CANCELLED && !delivery.isCancelled) {
        delivery.isCancelled = true;
        cancelled.push(delivery);
      } else if (answer.outcome === SettleOutcome.STALE) {
        delivery.isLost = true;
        // If it has been settled meanwhile, that is what ended the lease.
        if (!delivery.action) lost.push(delivery);
      }
    });
    this.#interrupt(cancelled, "cancelled");
    this.#interrupt(lost, "lease_lost");
  }
}
