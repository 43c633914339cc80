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
import type { Log, Post } from "./messages.js";
import { type Answer, attemptBounds, isRefusal } from "./settling.js";

// An append is not split, so it stays well within a proxy's usual limit.
const APPEND_BYTES = 256 << 10;
// Counted for each value, so that a request that fits by bytes also fits by its number of values.
const VALUE_BYTES = Math.ceil(BATCH_BYTES / MAX_BATCH);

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

interface Unanswered {
  backlog: Backlog;
  cause: string;
}

type OnDelay = (deliveries: Delivery[]) => void;

const sizeOf = ({ size }: Append) => size;

export class OutputSender {
  readonly #transport: Transport;
  readonly #post: Post;
  readonly #onDelay: OnDelay;
  readonly #log: Log;
  readonly #backlogs = new Map<Delivery, Backlog>();
  readonly #splitter = new Splitter(sizeOf);
  readonly #pacer = new Pacer<Backlog>((backlogs) => this.#sendNext(backlogs, false));
  #unanswered: Backlog[] = [];
  #isRepeating = false;

  /** `onDelay` hears, after each try, of the deliveries whose output must be sent again. */
  constructor(transport: Transport, post: Post, onDelay: OnDelay, log: Log) {
    this.#transport = transport;
    this.#post = post;
    this.#onDelay = onDelay;
    this.#log = log;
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

  /** Apart from the others and one round at a time, so a shard that is down delays only its own. */
  async repeatUnanswered(): Promise<void> {
    if (this.#isRepeating || !this.#unanswered.length) return;
    this.#isRepeating = true;
    await this.#sendNext(this.#unanswered.splice(0), true);
    this.#isRepeating = false;
  }

  async #sendNext(backlogs: Backlog[], isRepeat: boolean): Promise<void> {
    const batches = inBatches(backlogs.map(nextAppend), sizeOf);
    const unanswered = (await Promise.all(batches.map((batch) => this.#send(batch)))).flat();
    if (!unanswered[0]) return;
    if (!isRepeat) this.#log("warn", `cannot store some output yet: ${unanswered[0].cause}`);
    for (const { backlog } of unanswered) this.#unanswered.push(backlog);
    this.#onDelay(unanswered.map(({ backlog }) => backlog.delivery));
  }

  async #send(batch: Append[]): Promise<Unanswered[]> {
    const unanswered: Unanswered[] = [];
    for await (const [part, answer] of this.#splitter.inParts(batch, (it) => this.#call(it))) {
      if (isRefusal(answer) && part.length > 1) {
        for (const append of part) unanswered.push(...(await this.#send([append])));
        continue;
      }
      for (const [index, append] of part.entries()) {
        const own = answer instanceof ShardqError ? answer : (answer[index] as Answer);
        if (isAway(own)) unanswered.push({ backlog: append.backlog, cause: errorIn(own) });
        else this.#onAnswer(append, own);
      }
    }
    return unanswered;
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
    if (!(answer instanceof ShardqError) && answer.outcome === SettleOutcome.APPLIED) {
      delivery.storedOutput += backlog.values.splice(0, values.length).length;
    } else {
      // Later values go too, so that what a reader gets has no gap.
      delivery.isOutputClosed = true;
      if (answer instanceof ShardqError || answer.outcome === SettleOutcome.REJECTED) {
        const { handler, id } = delivery;
        delivery.unheardRefusal = { error: errorIn(answer), reason: answer.reason };
        this.#post({ kind: "outputRefused", handler, id, ...delivery.unheardRefusal });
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

function isAway(answer: Answer): boolean {
  return answer instanceof ShardqError ? !isRefusal(answer) : answer.reason === "UNAVAILABLE";
}

function errorIn(answer: Answer): string {
  return answer instanceof ShardqError ? answer.message : answer.error;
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
