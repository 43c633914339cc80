/** One run of a worker's consumer, and the order in which it stops. */

import { writeSync } from "node:fs";
import { Connection } from "../grpc/connection.js";
import { nameOf } from "../model/task.js";
import { type Status, statusOf } from "../protocol/statuses.js";
import { sleep } from "../values/timers.js";
import type { Delivery } from "./delivery.js";
import { Intake } from "./intake.js";
import type { Log, Post, Setup, ToConsumer } from "./messages.js";
import { OutputSender } from "./output.js";
import { Quarantine } from "./quarantine.js";
import { type OnTried, Settler } from "./settler.js";
import { Settling } from "./settling.js";

const TICK_MS = 50;
const DRAIN_POLL_MS = 5;
// How long a stopping worker keeps trying to report to a cluster that is away: within its grace,
// and after it.
const FINAL_SETTLE_MS = 15_000;
const LATE_SETTLE_MS = 4000;
// A call that blocks the event loop for so long after its time-out is taken to be stuck.
const STUCK_MS = 30_000;
const MOST_NAMED = 10;

export class Consumer {
  readonly #intakes: Intake[] = [];
  readonly #connection: Connection;
  readonly #settler: Settler;
  readonly #output: OutputSender;
  readonly #quarantine: Quarantine;
  readonly #post: Post;
  readonly #log: Log;
  readonly #grace: number;
  #graceEnds: number | undefined;
  #refusal: Status | undefined;
  #isStuck = false;

  constructor(setup: Setup, post: Post) {
    const log: Log = (level, message) => post({ kind: "log", level, message });
    const connection = new Connection(setup.endpoint);
    const settling = new Settling(connection);
    const output = new OutputSender(connection, post, (some) => this.#onOutputDelay(some), log);
    const settler = new Settler(settling, output, (tried) => this.#onTried(tried), log);
    const quarantine = new Quarantine(this.#intakes, log);
    const shared = { setup, connection, settling, settler, output, quarantine, post, log };
    this.#intakes.push(...setup.handlers.map((terms, at) => new Intake(at, terms, shared)));
    this.#connection = connection;
    this.#settler = settler;
    this.#output = output;
    this.#quarantine = quarantine;
    this.#post = post;
    this.#log = log;
    this.#grace = setup.grace;
  }

  start(): void {
    setInterval(() => this.#tick(), TICK_MS);
    for (const { puller } of this.#intakes) {
      puller.run().catch((error) => {
        this.#refusal ??= statusOf(error);
        if (!this.#refusal) throw error;
        this.#stop(false);
      });
    }
  }

  receive(message: ToConsumer): void {
    const intake = "handler" in message ? this.#intakes[message.handler] : undefined;
    if (message.kind === "ended") intake?.onEnded(message.ids, message.actions);
    else if (message.kind === "began") intake?.onBegan(message.ids);
    else if (message.kind === "progress") intake?.onProgress(message.id, message.data);
    else if (message.kind === "refusalHeard") intake?.onRefusalHeard(message.id);
    else if (message.kind === "pause") intake?.pause();
    else if (message.kind === "resume") intake?.resume();
    else if (message.kind === "stop") this.#stop(message.abandon);
    else intake?.onOutput(message.id, message.data, message.wantsDrained);
  }

  #onTried(tried: Parameters<OnTried>[0]): void {
    for (const [delivery, outcome] of tried) {
      this.#intakes[delivery.handler]?.onTried(delivery, outcome);
    }
    for (const intake of this.#intakes) intake.afterTries();
  }

  /** A task that has ended gives up its place, as if its settlement had not been answered. */
  #onOutputDelay(deliveries: Delivery[]): void {
    this.#onTried(deliveries.filter(({ action }) => action).map((it) => [it, undefined]));
  }

  #tick(): void {
    const now = performance.now();
    void this.#output.repeatUnanswered();
    void this.#settler.repeatUnanswered();
    for (const intake of this.#intakes) intake.runOnce(now);
    const isStuck = this.#intakes.some(({ timeouts }) => timeouts.blockedFor(now) > STUCK_MS);
    if (isStuck === this.#isStuck) return;
    this.#isStuck = isStuck;
    for (const intake of this.#intakes) {
      if (isStuck) {
        intake.pause();
        intake.abandon("lease_lost");
      } else {
        intake.resume();
      }
    }
    // The logger runs on the event loop that is blocked.
    const news = "a call that timed out still blocks the event loop; the other tasks go back";
    if (isStuck) writeSync(2, `shardq: ${news}\n`);
  }

  #stop(abandon: boolean): void {
    const isFirst = this.#graceEnds === undefined;
    const graceEnds = performance.now() + (abandon ? 0 : this.#grace);
    this.#graceEnds = Math.min(graceEnds, this.#graceEnds ?? graceEnds);
    if (isFirst) void this.#drain();
  }

  /** Stops taking, lets what runs finish under lease until the grace ends, and reports it. */
  async #drain(): Promise<void> {
    this.#quarantine.isStopping = true;
    for (const intake of this.#intakes) intake.pause();
    const held = () => this.#intakes.flatMap((intake) => [...intake.held.values()]);
    const running = () => held().filter(({ action }) => !action).length;
    if (running()) this.#log("info", `stopping; ${running()} tasks are running`);
    let giveUp = Number.POSITIVE_INFINITY;
    // A delivery that is lost on its way would cost an attempt, so open requests are awaited.
    while (this.#intakes.some((intake) => intake.held.size || intake.puller.unanswered)) {
      const now = performance.now();
      if (now > giveUp) break;
      if (now >= (this.#graceEnds ?? now)) {
        for (const intake of this.#intakes) intake.abandon("stopping");
        giveUp = Math.min(giveUp, now + LATE_SETTLE_MS);
      }
      if (!running()) giveUp = Math.min(giveUp, now + FINAL_SETTLE_MS);
      await sleep(DRAIN_POLL_MS);
    }
    const left = held();
    for (const delivery of left.slice(0, MOST_NAMED)) {
      const among = left.length > 1 ? `, one of ${left.length},` : "";
      this.#log("warn", `${nameOf(delivery.decode())}${among} was not settled, and may run again`);
    }
    for (const { puller } of this.#intakes) puller.close();
    this.#connection.close();
    this.#post({ kind: "stopped", refusal: this.#refusal });
  }
}
