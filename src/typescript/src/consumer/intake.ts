/** One handler's side of the consumer: it hands deliveries over, and takes their ends. */

import type { SettleOutcome } from "../gen/shardq/v1/task_pb.js";
import { PullResponseSchema } from "../gen/shardq/v1/task_service_pb.js";
import type { Connection } from "../grpc/connection.js";
import { MAX_BATCH } from "../limits.js";
import { nameOf } from "../model/task.js";
import { Fields } from "../protocol/fields.js";
import { toProtoDuration } from "../values/durations.js";
import type { Numbered } from "../values/numbered.js";
import { atDeadline } from "../values/timers.js";
import { COMPLETE, RELEASE, serialize } from "./actions.js";
import { Delivery } from "./delivery.js";
import { LeaseKeeper } from "./leases.js";
import type { HandlerTerms, Interruption, Log, Post, Settled, Setup } from "./messages.js";
import type { OutputSender } from "./output.js";
import { Places } from "./places.js";
import { Puller, type PullOwner } from "./puller.js";
import { isSuspect, type Quarantine } from "./quarantine.js";
import type { Settler } from "./settler.js";
import type { Settling } from "./settling.js";
import { Timeouts } from "./timeouts.js";

const TASKS = PullResponseSchema.field.tasks.number;

/** What all the intakes of a worker share. */
export interface Shared {
  setup: Setup;
  connection: Connection;
  settling: Settling;
  settler: Settler;
  output: OutputSender;
  quarantine: Quarantine;
  post: Post;
  log: Log;
}

export class Intake implements PullOwner {
  readonly puller: Puller;
  readonly timeouts: Timeouts;
  readonly #handler: number;
  readonly #terms: HandlerTerms;
  readonly #shared: Shared;
  readonly #places: Places;
  readonly #leases: LeaseKeeper;
  readonly #settled: Settled[] = [];
  #deliveries = 0;
  #pauses = 0;
  #most = MAX_BATCH;
  #cancelGathering: (() => void) | undefined;

  constructor(handler: number, terms: HandlerTerms, shared: Shared) {
    this.#handler = handler;
    this.#terms = terms;
    this.#shared = shared;
    this.#places = new Places(terms);
    this.#leases = new LeaseKeeper(shared.settling, (some, why) => this.#interrupt(some, why));
    this.timeouts = new Timeouts(terms.timeout);
    const lease = terms.lease ? { lease: toProtoDuration(terms.lease, "lease") } : {};
    const request = { queues: [terms.queue], worker: shared.setup.name, ...lease };
    this.puller = new Puller(shared.connection, request, this, shared.log);
  }

  get held(): Numbered<Delivery> {
    return this.#places.held;
  }

  room(): number {
    return this.#pauses ? 0 : Math.min(this.#places.room(), this.#most);
  }

  heldTokens(): string[] {
    return Array.from(this.held.values(), ({ leaseToken }) => leaseToken);
  }

  onBreak(): void {
    this.#leases.extendSoon();
  }

  take(response: Uint8Array): void {
    const now = performance.now();
    const arrived: Delivery[] = [];
    for (const field = new Fields(response); field.seek(TASKS); ) {
      const delivery = new Delivery(this.#handler, this.#deliveries++, now, response, field);
      this.#places.held.add(delivery);
      arrived.push(delivery);
    }
    if (!arrived.length) return;
    this.#leases.learnLength(arrived[0] as Delivery);
    const suspect = arrived.find(isSuspect);
    if (this.#pauses) {
      this.release(arrived);
    } else if (suspect) {
      // The tasks delivered with it are likely suspects too, so ask for one at a time.
      this.#most = 1;
      this.release(arrived.filter((delivery) => delivery !== suspect));
      void this.#shared.quarantine.runAlone(this, suspect);
    } else {
      this.#most = Math.min(2 * this.#most, MAX_BATCH);
      this.handOver(arrived, this.#terms.batchWait > 0);
    }
  }

  handOver(arrived: Delivery[], mayWait: boolean): void {
    this.release(this.#places.removeGathering(({ isCancelled, isLost }) => isCancelled || isLost));
    // A request that was out when a short batch began may bring more than there are places for.
    this.release(arrived.splice(this.#places.startable()));
    const ready = this.#places.gather(arrived, mayWait);
    this.#cancelGathering?.();
    const until = this.#places.gathersUntil;
    if (until !== undefined) {
      this.#cancelGathering = atDeadline(until, () => {
        this.handOver([], false);
        // The request that is out asks for places that this batch has now.
        this.puller.withdraw();
      });
    }
    if (ready.length) this.#post(ready);
  }

  /** Takes no more, and hands back what has not begun. Pauses nest. */
  pause(): void {
    this.#pauses++;
    this.puller.withdraw();
    this.release(this.#places.removeGathering(() => true));
  }

  resume(): void {
    this.#pauses--;
    this.puller.ask();
  }

  release(deliveries: Iterable<Delivery>): Delivery[] {
    return [...deliveries].filter((delivery) => this.#shared.settler.add(delivery, RELEASE));
  }

  /** Hands back what runs, at no cost in attempts. */
  abandon(why: Interruption): void {
    this.#interrupt(this.release(this.held.values()), why);
  }

  onBegan(ids: number[]): void {
    for (const id of ids) {
      const delivery = this.held.get(id);
      if (delivery) this.timeouts.begin(delivery, performance.now());
    }
  }

  onEnded(ids: number[], actions: (Uint8Array | undefined)[]): void {
    ids.forEach((id, index) => {
      const overdue = this.timeouts.acknowledge(id);
      if (overdue) this.#places.vacate(overdue);
      const delivery = this.held.get(id);
      if (!delivery) return;
      this.timeouts.end(delivery);
      this.#shared.settler.add(delivery, actions[index] ?? COMPLETE);
    });
  }

  onProgress(id: number, data: Uint8Array): void {
    const delivery = this.held.get(id);
    if (delivery) this.#leases.noteProgress(delivery, data);
  }

  onOutput(id: number, data: Uint8Array, wantsDrained: boolean): void {
    const { output, post } = this.#shared;
    const delivery = this.held.get(id);
    if (!delivery) return;
    output.add(delivery, data);
    if (!wantsDrained) return;
    output.whenDrained(delivery, () => post({ kind: "drained", handler: this.#handler, id }));
  }

  onRefusalHeard(id: number): void {
    const delivery = this.held.get(id);
    if (delivery) delivery.unheardRefusal = undefined;
  }

  /** `afterTries` must follow. */
  onTried(delivery: Delivery, outcome: SettleOutcome | undefined): void {
    if (outcome !== undefined) this.#places.forget(delivery);
    if (!this.timeouts.isUnheard(delivery.id)) this.#places.vacate(delivery);
    if (outcome === undefined || !this.#shared.setup.reportsSettled) return;
    const { id, wasRepeated, overruled } = delivery;
    this.#settled.push({ id, outcome, wasRepeated, overruled });
  }

  afterTries(): void {
    this.puller.ask();
    const settled = this.#settled.splice(0);
    if (settled.length) this.#shared.post({ kind: "settled", handler: this.#handler, settled });
  }

  runOnce(now: number): void {
    const late = this.timeouts.takeOverdue(now);
    for (const delivery of late) this.#failLate(delivery);
    this.#interrupt(late, "timed_out");
    this.#leases.runOnce(this.held.values(), now);
    this.puller.runOnce(now);
  }

  #failLate(delivery: Delivery): void {
    const error = `the handler timed out after ${this.#terms.timeout / 1000} s`;
    const task = delivery.decode();
    this.#shared.log("warn", `${nameOf(task)} failed on attempt ${task.attempt}: ${error}`);
    delivery.overruled = { error, permanent: false, timedOut: true };
    const action = serialize({ case: "fail", value: { error, errorType: "TimeoutError" } });
    this.#shared.settler.add(delivery, action);
  }

  #post(deliveries: Delivery[]): void {
    const data = new Uint8Array(deliveries.reduce((size, each) => size + each.size, 0));
    let end = 0;
    const ends = deliveries.map((delivery) => {
      data.set(delivery.data, end);
      end += delivery.size;
      return end;
    });
    const ids = deliveries.map(({ id }) => id);
    this.#shared.post({ kind: "tasks", handler: this.#handler, ids, data, ends }, [data.buffer]);
  }

  #interrupt(deliveries: Delivery[], why: Interruption): void {
    const ids = deliveries.map(({ id }) => id);
    if (ids.length) this.#shared.post({ kind: "interrupt", handler: this.#handler, ids, why });
  }
}
