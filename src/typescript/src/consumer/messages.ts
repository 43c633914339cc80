/**
 * What the two threads of a worker tell each other.
 *
 * The consumer's thread pulls, keeps leases, times calls and settles. The application's thread
 * only runs handlers. So a handler that blocks its event loop costs no task its lease.
 */

import type { Endpoint } from "../grpc/endpoint.js";
import type { Status } from "../protocol/statuses.js";

/** Times are in milliseconds, and 0 is none. */
export interface HandlerTerms {
  queue: string;
  concurrency: number;
  batchSize: number;
  batchWait: number;
  lease: number;
  timeout: number;
}

export interface Setup {
  endpoint: Endpoint;
  name: string;
  grace: number;
  handlers: HandlerTerms[];
  /** Whether anything listens for `settled`. */
  reportsSettled: boolean;
}

export type Interruption = "cancelled" | "timed_out" | "lease_lost" | "stopping";

/** A delivery's number names it. `handler` is a place in `Setup.handlers`. */
export type ToConsumer =
  | { kind: "began"; handler: number; ids: number[] }
  /** An action is a serialized `Settlement` without its token. None stands for a bare `complete`. */
  | { kind: "ended"; handler: number; ids: number[]; actions: (Uint8Array | undefined)[] }
  | { kind: "progress"; handler: number; id: number; data: Uint8Array }
  | { kind: "output"; handler: number; id: number; data: Uint8Array; wantsDrained: boolean }
  | { kind: "refusalHeard"; handler: number; id: number }
  | { kind: "pause"; handler: number }
  | { kind: "resume"; handler: number }
  | { kind: "stop"; abandon: boolean };

export interface Settled {
  id: number;
  /** A `SettleOutcome`. */
  outcome: number;
  wasRepeated: boolean;
  /** Set if the consumer failed the attempt itself, in place of what the handler said. */
  overruled: { error: string; permanent: boolean; timedOut?: true } | undefined;
}

export type FromConsumer =
  /** Serialized `Task`s, one after another. There is room to start them all, in whole batches. */
  | { kind: "tasks"; handler: number; ids: number[]; data: Uint8Array; ends: number[] }
  | { kind: "interrupt"; handler: number; ids: number[]; why: Interruption }
  | { kind: "settled"; handler: number; settled: Settled[] }
  | { kind: "drained"; handler: number; id: number }
  | { kind: "outputRefused"; handler: number; id: number; error: string; reason: string }
  | { kind: "log"; level: "info" | "warn"; message: string }
  /** With a refusal if the worker is set up wrongly. */
  | { kind: "stopped"; refusal: Status | undefined };

export type Post = (message: FromConsumer, transfer?: ArrayBuffer[]) => void;
export type Log = (level: "info" | "warn", message: string) => void;
