/** Handlers for queues, and the run that feeds them. */

import { hostname } from "node:os";
import { Client, endpointOf } from "../client/client.js";
import { FailedPrecondition, InvalidArgument } from "../errors.js";
import { definitionOf, type Target } from "../model/definition.js";
import type { Outcome } from "../model/outcomes.js";
import { checkedText, refuseUnknown } from "../values/checks.js";
import { type Duration, toMilliseconds } from "../values/durations.js";
import { forBatch, forOneTask, type Handler } from "./handler.js";
import type { FailureHook, Hooks, Logger, Middleware, SettledHook } from "./hooks.js";
import { type BatchOptions, batchTermsOf, type HandlerOptions, termsOf } from "./options.js";
import { Run } from "./run.js";
import type { RunningTask } from "./running-task.js";

const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;

export interface WorkerOptions {
  /** As `shardq workers` shows it. Default: `host:pid`. */
  name?: string | undefined;
  /** How long running tasks may go on after a stop. Default: 25 s. `Infinity` waits for them. */
  grace?: Duration | undefined;
  /** Whether SIGTERM and SIGINT stop it. Default: true. */
  handleSignals?: boolean | undefined;
  /** Default: `console`. */
  logger?: Logger | undefined;
}

type Awaitable<T> = T | PromiseLike<T>;

export type Handle<Input, Returned, Parsed> = (
  input: Parsed,
  task: RunningTask<Input, Parsed>,
) => Awaitable<Outcome<Input, Returned>>;

/** It returns an outcome for each task, or one for all that is not a plain result. */
export type HandleBatch<Input, Returned, Parsed> = (
  tasks: RunningTask<Input, Parsed>[],
) => Awaitable<
  | Outcome<Input, Returned>[]
  | Outcome<Input, never>
  // biome-ignore lint/suspicious/noConfusingVoidType: a function with no `return` must fit.
  | (undefined extends Returned ? void : never)
>;

export class Worker {
  readonly #client: Client;
  readonly #name: string;
  readonly #grace: number;
  readonly #handlesSignals: boolean;
  readonly #logger: Logger;
  readonly #handlers = new Map<string, Handler>();
  readonly #hooks: Hooks = { middleware: [], onFailure: [], onSettled: [] };
  #run: Run | undefined;

  /** It connects with the client's settings. */
  constructor(client = new Client(), options: WorkerOptions = {}) {
    if (!(client instanceof Client)) throw new InvalidArgument("a Worker takes a Client first");
    refuseUnknown(options, ["name", "grace", "handleSignals", "logger"]);
    this.#client = client;
    this.#name = checkedText(options.name ?? `${hostname().slice(0, 100)}:${process.pid}`, "name");
    this.#grace = toMilliseconds(options.grace ?? "25s", "grace");
    if (this.#grace < 0) throw new InvalidArgument(`grace is ${this.#grace} ms; must be 0 or more`);
    this.#handlesSignals = options.handleSignals ?? true;
    this.#logger = options.logger ?? console;
  }

  /** What the handler returns is the task's result. What it throws fails the attempt. */
  handle<Input, Returned, Parsed = Input>(
    target: Target<Input, Returned, Parsed, unknown>,
    handler: NoInfer<Handle<Input, Returned, Parsed>>,
  ): this;
  handle<Input, Returned, Parsed = Input>(
    target: Target<Input, Returned, Parsed, unknown>,
    options: HandlerOptions,
    handler: NoInfer<Handle<Input, Returned, Parsed>>,
  ): this;
  handle(target: Target, ...rest: [unknown] | [HandlerOptions, unknown]): this {
    const [options, handler] = rest.length === 1 ? [{}, rest[0]] : rest;
    const definition = definitionOf(target);
    const terms = termsOf(definition.queue, options);
    return this.#add({ definition, terms, call: forOneTask(checkedFunction(handler)) });
  }

  /** One call for up to `batchSize` tasks. Each has its payload as `input`. */
  handleBatch<Input, Returned, Parsed = Input>(
    target: Target<Input, Returned, Parsed, unknown>,
    options: BatchOptions,
    handler: NoInfer<HandleBatch<Input, Returned, Parsed>>,
  ): this {
    const definition = definitionOf(target);
    const terms = batchTermsOf(definition.queue, options);
    return this.#add({ definition, terms, call: forBatch(checkedFunction(handler)) });
  }

  /** Wraps every task of every handler. The first that is added is the outermost. */
  use(middleware: Middleware): this {
    return this.#addHook(this.#hooks.middleware, middleware);
  }

  /** Called for every failed attempt that this worker sees, once the cluster has heard of it. */
  onFailure(hook: FailureHook): this {
    return this.#addHook(this.#hooks.onFailure, hook);
  }

  /** Called when the cluster has answered the outcome of an attempt, whatever that was. */
  onSettled(hook: SettledHook): this {
    return this.#addHook(this.#hooks.onSettled, hook);
  }

  /** Works until SIGTERM, SIGINT or `stop`. Rejects if its token or a queue's name is refused. */
  async run(): Promise<void> {
    this.#refuseWhileRunning();
    if (!this.#handlers.size) throw new FailedPrecondition("add a handler before run()");
    const basics = { endpoint: endpointOf(this.#client), name: this.#name, grace: this.#grace };
    const run = new Run(basics, [...this.#handlers.values()], this.#hooks, this.#logger);
    this.#run = run;
    let signals = 0;
    const leaveSignals = () => {
      for (const name of STOP_SIGNALS) process.off(name, onSignal);
    };
    const onSignal = () => {
      run.stop(++signals > 1);
      // A third ends the process at once, as it would without us.
      if (signals > 1) leaveSignals();
    };
    if (this.#handlesSignals) for (const name of STOP_SIGNALS) process.on(name, onSignal);
    try {
      await run.ended;
    } finally {
      leaveSignals();
      this.#run = undefined;
    }
  }

  /**
   * Takes no more tasks, and returns at once. `run` resolves when the running ones have ended.
   * With `abandon`, or when the grace ends, they go back at no cost in attempts.
   */
  stop(options: { abandon?: boolean } = {}): void {
    refuseUnknown(options, ["abandon"]);
    this.#run?.stop(options.abandon ?? false);
  }

  #add(handler: Handler): this {
    this.#refuseWhileRunning();
    const { queue } = handler.terms;
    if (this.#handlers.has(queue)) throw new InvalidArgument(`${queue} has a handler already`);
    this.#handlers.set(queue, handler);
    return this;
  }

  #addHook<Hook>(hooks: Hook[], hook: Hook): this {
    this.#refuseWhileRunning();
    hooks.push(checkedFunction(hook) as Hook);
    return this;
  }

  #refuseWhileRunning(): void {
    if (this.#run) throw new FailedPrecondition("the worker is running; set it up before run()");
  }
}

function checkedFunction(value: unknown): (...values: unknown[]) => unknown {
  if (typeof value === "function") return value as () => unknown;
  throw new InvalidArgument(`expected a function, and its type is ${typeof value}`);
}
