/** Sends what handlers emit: in order, in batches, and again until it is answered. */

import { create } from "@bufbuild/protobuf";
import { ShardqError } from "../errors.js";
import { SettleOutcome } from "../gen/shardq/v1/task_pb.js";
import {
  AppendOutputRequestSchema,
  type AppendOutputResponse,
  TaskService,
} from "../gen/shardq/v1/task_service_pb.js";
import { BATCH_BYTES, MAX_BATCH } from "../limits.js";
import { inBatches, Pacer } from "../protocol/pacer.js";
import { Splitter } from "../protocol/splitter.js";
import type { Transport } from "../protocol/transport.js";
import type { Delivery } from "./delivery.js";
import type { Post } from "./messages.js";
import { type Answer, attemptBounds, isRefusal } from "./settling.js";

// An append is not split, so it stays well within a proxy's usual limit.
const APPEND_BYTES = 256 << 10;
// Counted for each value, so that a request that fits by bytes also fits by its number of values.
const VALUE_BYTES = Math.ceil(BATCH_BYTES / MAX_BATCH);
const REPEAT_MS = 200;

/** The output of one delivery that the cluster does not have yet. It has one append in flight. */
interface Backlog {
  delivery: Delivery;
  values: Uint8Array[];
  onDrained: (() => void)[];
}

interface Append {
  backlog: Backlog;
  values: Uint8Array[];
  size: number;
}

const sizeOf = ({ size }: Append) => size;

export class OutputSender {
  readonly #transport: Transport;
  readonly #post: Post;
  readonly #backlogs = new Map<Delivery, Backlog>();
  readonly #splitter = new Splitter(sizeOf);
  readonly #pacer = new Pacer<Backlog>(async (backlogs) => {
    await Promise.all(inBatches(backlogs.map(nextAppend), sizeOf).map((it) => this.#send(it)));
  });

  constructor(transport: Transport, post: Post) {
    this.#transport = transport;
    this.#post = post;
  }

  add(delivery: Delivery, value: Uint8Array): void {
    if (delivery.action || delivery.isOutputClosed) return;
    if (this.#backlogs.get(delivery)?.values.push(value)) return;
    const backlog = { delivery, values: [value], onDrained: [] };
    this.#backlogs.set(delivery, backlog);
    this.#pacer.add(backlog);
  }

  /** Calls `next` once every append of the delivery has been answered. */
  whenDrained(delivery: Delivery, next: () => void): void {
    const backlog = this.#backlogs.get(delivery);
    if (backlog) backlog.onDrained.push(next);
    else next();
  }

  async #send(batch: Append[]): Promise<void> {
    for await (const [part, answer] of this.#splitter.inParts(batch, (it) => this.#call(it))) {
      if (isRefusal(answer) && part.length > 1) {
        for (const append of part) await this.#send([append]);
        continue;
      }
      for (const [index, append] of part.entries()) {
        this.#onAnswer(append, answer instanceof ShardqError ? answer : (answer[index] as Answer));
      }
    }
  }

  async #call(part: Append[]) {
    const appends = part.map(({ backlog: { delivery }, values }) => {
      return { leaseToken: delivery.leaseToken, offset: delivery.storedOutput, values };
    });
    const request = create(AppendOutputRequestSchema, { appends, allowPartial: true });
    const { appendOutput } = TaskService.method;
    const response = await this.#transport.attempt(appendOutput, request, attemptBounds());
    return (response as AppendOutputResponse).results;
  }

  #onAnswer({ backlog, values }: Append, answer: Answer): void {
    const { delivery } = backlog;
    const isAway =
      answer instanceof ShardqError ? !isRefusal(answer) : answer.reason === "UNAVAILABLE";
    if (isAway) {
      setTimeout(() => this.#pacer.add(backlog), REPEAT_MS);
      return;
    }
    if (!(answer instanceof ShardqError) && answer.outcome === SettleOutcome.APPLIED) {
      delivery.storedOutput += backlog.values.splice(0, values.length).length;
    } else {
      // Later values go too, so that what a reader gets has no gap.
      delivery.isOutputClosed = true;
      const error = answer instanceof ShardqError ? answer.message : answer.error;
      if (answer instanceof ShardqError || answer.outcome === SettleOutcome.REJECTED) {
        const { handler, id } = delivery;
        delivery.unheardRefusal = error;
        this.#post({ kind: "outputRefused", handler, id, error, reason: answer.reason });
      }
    }
    if (backlog.values.length && !delivery.isOutputClosed) {
      this.#pacer.add(backlog);
    } else {
      this.#backlogs.delete(delivery);
      for (const next of backlog.onDrained) next();
    }
  }
}

function nextAppend(backlog: Backlog): Append {
  const values = [];
  let size = 0;
  for (const value of backlog.values) {
    if (size && size + value.length > APPEND_BYTES) break;
    size += value.length + VALUE_BYTES;
    values.push(value);
  }
  return { backlog, values, size };
}
