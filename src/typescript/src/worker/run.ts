/** One run of a worker: the consumer's thread, and a runner for each handler. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { Worker as Thread } from "node:worker_threads";
import type { FromConsumer, Setup, ToConsumer } from "../consumer/messages.js";
import { FailedPrecondition, messageOf, ShardqError } from "../errors.js";
import { errorFrom, type Status } from "../protocol/statuses.js";
import { settlesWithin, sleep } from "../values/timers.js";
import type { Handler } from "./handler.js";
import { type Hooks, Listeners, type Logger } from "./hooks.js";
import { Runner } from "./runner.js";

// How long the end of a run waits for interrupted calls to return, and then for hooks.
const UNWINDING_MS = 1000;
const HOOKS_MS = 5000;
const POLL_MS = 5;

export class Run {
  /** Rejects if the cluster refuses the worker's set-up, or the worker cannot go on. */
  readonly ended: Promise<void>;
  readonly #thread: Thread;
  readonly #runners: Runner[];
  readonly #listeners: Listeners;
  readonly #logger: Logger;
  #isStopping = false;
  #failure: Error | undefined;

  constructor(
    basics: Pick<Setup, "endpoint" | "name" | "grace">,
    handlers: Handler[],
    hooks: Hooks,
    logger: Logger,
  ) {
    this.#logger = logger;
    const listeners = new Listeners(hooks, logger);
    this.#listeners = listeners;
    const terms = handlers.map((handler) => handler.terms);
    const workerData: Setup = { ...basics, handlers: terms, reportsSettled: listeners.exist };
    // The application's loaders and flags are of no use there.
    this.#thread = new Thread(threadFile(), { workerData, execArgv: [] });
    const post = (message: ToConsumer) => this.#thread.postMessage(message);
    const giveUp = (error: Error) => {
      if (this.#isStopping) return;
      this.#failure = error;
      this.stop(false);
    };
    const around = { middleware: hooks.middleware, listeners, logger, post, giveUp };
    this.#runners = handlers.map((handler, index) => new Runner(index, handler, around));
    this.ended = this.#serve();
  }

  stop(abandon: boolean): void {
    this.#isStopping = true;
    for (const runner of this.#runners) runner.stop();
    this.#thread.postMessage({ kind: "stop", abandon } satisfies ToConsumer);
  }

  async #serve(): Promise<void> {
    try {
      const refusal = await new Promise<Status | undefined>((resolve, reject) => {
        this.#thread.on("message", (message: FromConsumer) => {
          if (message.kind === "stopped") resolve(message.refusal);
          else this.#receive(message);
        });
        this.#thread.on("error", (error) => reject(threadFailure(error)));
      });
      if (refusal) throw errorFrom(refusal);
      if (this.#failure) throw this.#failure;
    } finally {
      await this.#close();
    }
  }

  #receive(message: Exclude<FromConsumer, { kind: "stopped" }>): void {
    const runner = "handler" in message ? this.#runners[message.handler] : undefined;
    if (message.kind === "tasks") runner?.onTasks(message);
    else if (message.kind === "interrupt") runner?.onInterrupt(message.ids, message.why);
    else if (message.kind === "settled") runner?.onSettled(message.settled);
    else if (message.kind === "drained") runner?.onDrained(message.id);
    else if (message.kind === "outputRefused") runner?.onOutputRefused(message);
    else this.#logger[message.level](message.message);
  }

  async #close(): Promise<void> {
    for (const runner of this.#runners) runner.close();
    await this.#thread.terminate();
    const deadline = performance.now() + UNWINDING_MS;
    while (this.#runners.some(({ calls }) => calls) && performance.now() < deadline) {
      await sleep(POLL_MS);
    }
    await settlesWithin(Promise.all(this.#listeners.pending), HOOKS_MS);
  }
}

function threadFile(): string {
  // A bundle that is an ES module has no `__dirname`.
  const file = typeof __dirname === "string" && join(__dirname, "../consumer/thread.js");
  if (file && existsSync(file)) return file;
  throw new FailedPrecondition(
    "a worker loads a thread from the files of the package shardq, which a bundle lacks; " +
      "mark shardq as external, as with esbuild's --external:shardq",
  );
}

function threadFailure(cause: Error): ShardqError {
  return new ShardqError(`the worker's thread failed: ${messageOf(cause)}`, { cause });
}
