/** How a handler says what became of its task. Return one, or throw it from any depth. */

import type { Duration } from "../values/durations.js";
import type { NewTask, When } from "./new-task.js";

export interface DoneOptions {
  /** Committed with the completion, though they may appear a moment later. */
  followUps?: readonly NewTask[];
  headers?: Readonly<Record<string, string>>;
}

/** Like returning `result`, with headers or follow-ups. */
export class Done<Returned = undefined> {
  // With a hidden member, no plain object has this type by accident.
  declare protected readonly done: true;

  constructor(
    readonly result?: Returned,
    readonly options: DoneOptions = {},
  ) {}
}

/** A failed attempt. The next comes after `delay`, or else the queue's backoff. */
export class Retry extends Error {
  override readonly name = "Retry";
  readonly delay: Duration | undefined;

  constructor(message = "", options: { delay?: Duration; cause?: unknown } = {}) {
    super(message, options);
    this.delay = options.delay;
  }
}

/** Failed for good: the task is dead, whatever attempts it has left. */
export class Fail extends Error {
  override readonly name = "Fail";
}

/** Hands the task back for `delay` (default: a second), at no cost in attempts. */
export class NotNow {
  declare protected readonly notNow: true;

  constructor(readonly options: { delay?: Duration } = {}) {}
}

/** This run succeeded. Starts another later, with fresh attempts and perhaps a new input. */
export class RunAgain<Input = never> {
  declare protected readonly runAgain: true;

  constructor(readonly options: When & { input?: Input } = {}) {}
}

/** Holds no worker until a signal or the `timeout`. The handler is then called again. */
export class Park {
  declare protected readonly park: true;

  constructor(readonly options: { timeout?: Duration } = {}) {}
}

/** What a handler may return. */
export type Outcome<Input, Returned> =
  Returned | Done<Returned> | Retry | Fail | NotNow | RunAgain<Input> | Park;
