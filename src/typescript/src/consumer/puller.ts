/**
 * Keeps a pull stream open, asks on it for as many tasks as there is room for, and reconnects.
 *
 * A proxy cuts a stream at some age or size. So the stream is renewed before that, between two
 * requests, and the new one takes over the leases that are still held.
 */

import { InvalidArgument, PermissionDenied, ShardqError, Unauthenticated } from "../errors.js";
import { TaskService } from "../gen/shardq/v1/task_service_pb.js";
import type { Connection } from "../grpc/connection.js";
import { statusOf } from "../protocol/statuses.js";
import { pauseAfter } from "../protocol/transport.js";
import { sleep } from "../values/timers.js";
import type { Log } from "./messages.js";
import { type PullRequest, PullStream, STREAM_BYTES, serializePull } from "./pull-stream.js";

const WAIT = { seconds: 10n };
const SILENCE_MS = 30_000;
// A stream's first request is answered at once, unless a proxy buffers it.
const GREETING_MS = 2000;
// A poll cannot be withdrawn, so its wait delays a stop.
const POLL_WAIT = { seconds: 1n };
const POLL_PAUSE_MS = 20;
// A proxy that is closing a connection refuses new streams on it, which is no failure.
const MOST_REFUSALS = 3;
const WITHDRAWAL = { maxTasks: 0 };
const SETUP_ERRORS = [InvalidArgument, Unauthenticated, PermissionDenied];

export interface PullOwner {
  room(): number;
  heldTokens(): Iterable<string>;
  /** Gets a serialized `PullResponse`. */
  take(response: Uint8Array): void;
  onBreak(): void;
}

export class Puller {
  unanswered = 0;
  readonly #connection: Connection;
  readonly #terms: PullRequest & { queues: string[] };
  readonly #owner: PullOwner;
  readonly #log: Log;
  // The stream that takes requests, and the last two that were opened.
  #stream: PullStream | undefined;
  readonly #opened: PullStream[] = [];
  #isEnding = false;
  #isBuffered = false;
  #isClosed = false;
  #hasWorked = false;
  #failures = 0;
  #askedAt = 0;

  constructor(
    connection: Connection,
    terms: PullRequest & { queues: string[] },
    owner: PullOwner,
    log: Log,
  ) {
    this.#connection = connection;
    this.#terms = terms;
    this.#owner = owner;
    this.#log = (level, message) => log(level, `the worker of ${terms.queues} ${message}`);
  }

  /** Ends when it is closed. Throws if it is set up wrongly. */
  async run(): Promise<void> {
    while (!this.#isClosed) {
      try {
        await this.#pull();
      } catch (error) {
        if (!(error instanceof ShardqError)) throw error;
        if (!this.#isClosed) await this.#backOff(error);
      }
    }
  }

  /** The owner calls this whenever it may have more room. */
  ask(): void {
    if (!this.#stream || this.unanswered || this.#stream.isSpent) return;
    const request = this.#nextRequest(WAIT);
    if (request) this.#send({ ...request, releaseOnDisconnect: true });
  }

  /** Ends the wait of the request that is out. */
  withdraw(): void {
    if (this.#stream && this.unanswered === 1) this.#send(WITHDRAWAL);
  }

  runOnce(now: number): void {
    this.ask();
    if (!this.#stream) return;
    if (this.unanswered && now - this.#askedAt > SILENCE_MS) {
      // A stuck router, or a proxy before a dead one, still answers pings.
      this.#stream.cancel(`no answer within ${SILENCE_MS / 1000} s`);
    } else if (this.unanswered < 2 && this.#stream.isSpent && !this.#isEnding) {
      // Its answer is the stream's last.
      this.#isEnding = true;
      this.#send(WITHDRAWAL);
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const stream of this.#opened) stream.cancel();
  }

  #nextRequest(wait: { seconds: bigint }): PullRequest | undefined {
    const maxTasks = this.#owner.room();
    if (maxTasks <= 0) return undefined;
    // An answer at once shows that the stream works.
    const isInDoubt = this.#failures > 0 || !this.#hasWorked;
    return { ...this.#terms, maxTasks, ...(!isInDoubt && { wait }) } as PullRequest;
  }

  #send(request: PullRequest): void {
    this.unanswered++;
    this.#askedAt = performance.now();
    this.#stream?.send(request);
  }

  async #backOff(error: ShardqError): Promise<void> {
    // One that has never worked is set up wrongly. Later, a token may be being replaced.
    if (!this.#hasWorked && SETUP_ERRORS.some((Kind) => error instanceof Kind)) throw error;
    if (this.#failures % 60 === 0) this.#log("warn", `is reconnecting: ${error.message}`);
    this.#owner.onBreak();
    await sleep(pauseAfter(this.#failures++));
  }

  /** It reads also while there is no room, since a break that went unseen would cut leases. */
  async #pull(): Promise<void> {
    const stream = await this.#openStream();
    if (!stream) return;
    this.#stream = stream;
    this.#isBuffered = this.#isEnding = false;
    try {
      this.ask();
      // A stream that has named no queue is no consumer, and a temporary queue would expire.
      if (!this.unanswered) this.#send({ ...this.#terms, maxTasks: 0 });
      do {
        this.#receive(await stream.receive());
      } while (this.unanswered || !stream.isSpent);
      stream.endRequests();
    } finally {
      this.#stream = undefined;
      this.unanswered = 0;
    }
  }

  /** Returns it once it has answered. Nothing if it is time to try another. */
  async #openStream(refusals = 0): Promise<PullStream | undefined> {
    const stream = new PullStream(this.#connection);
    // The last one is left the time to end by itself.
    if (this.#opened.push(stream) > 2) this.#opened.shift()?.cancel();
    stream.send(this.#greeting());
    try {
      let patience = this.#isBuffered ? 0 : GREETING_MS;
      while (!(await stream.canReceive(patience))) {
        if (stream.isSpent) return void stream.cancel();
        if (stream.hasBegun) await this.#poll(stream);
        patience = stream.hasBegun ? 0 : POLL_PAUSE_MS;
      }
      await stream.receive();
      return stream;
    } catch (error) {
      stream.cancel();
      if (!statusOf(error)?.refused || refusals >= MOST_REFUSALS || this.#isClosed) throw error;
      return this.#openStream(refusals + 1);
    }
  }

  /** Tasks beyond its size return at the end of their leases, if this process dies. */
  #greeting(): PullRequest {
    const heldLeaseTokens = [];
    let size = 0;
    for (const token of this.#owner.heldTokens()) {
      size += token.length;
      if (size > STREAM_BYTES / 2) break;
      heldLeaseTokens.push(token);
    }
    return { maxTasks: 0, heldLeaseTokens };
  }

  /** One request in a call of its own, which passes a proxy that buffers. */
  async #poll(silent: PullStream): Promise<void> {
    const request = this.#nextRequest(POLL_WAIT);
    if (!request) return sleep(POLL_PAUSE_MS);
    this.unanswered++;
    try {
      const bounds = { deadline: performance.now() + SILENCE_MS };
      const { pull } = TaskService.method;
      const response = await this.#connection.exchange(pull, 0, serializePull(request), bounds);
      if (!(this.#isBuffered || (await silent.canReceive(0)))) {
        this.#isBuffered = true;
        this.#log("warn", "polls, as its stream is silent; does a proxy buffer it?");
      }
      this.#receive(response);
    } finally {
      this.unanswered = 0;
    }
  }

  #receive(response: Uint8Array): void {
    if (this.#failures) this.#log("info", "is connected");
    this.#failures = 0;
    this.#hasWorked = true;
    this.#owner.take(response);
    this.unanswered--;
    this.ask();
  }
}
