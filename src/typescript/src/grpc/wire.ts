/** One connection to a router: when it takes calls, and when it is given up. */

import type { ClientHttp2Session } from "node:http2";
import { messageOf } from "../errors.js";
import { Call } from "./call.js";
import type { Endpoint } from "./endpoint.js";
import { openSession } from "./session.js";

// Silence is counted in ticks, so that a blocked event loop is not taken for a silent router.
const TICK_MS = 500;
// To connect, and to hear whether the router is serving.
const OPENING_TICKS = 10;
// A ping follows so much silence, and has as long for its answer.
const PING_TICKS = 12;
const HEALTH_CHECK_TICKS = 20;
// An idle wire may have been dropped on the way by then, so it is not used again.
const STALE_MS = 15_000;
// New calls then go to a new wire, so that routers added behind one address get their share.
const LIFETIME_MS = 300_000;

const HEALTH_PATH = "/grpc.health.v1.Health/Check";
// The messages of grpc.health.v1, serialized.
const HEALTH_REQUEST = Buffer.from("\x0a\x15shardq.v1.TaskService");
const NOT_SERVING = Buffer.from("\x08\x02");

/** What a new wire is told, from what the earlier ones have met. */
export interface Terms {
  /** Refuse a router that is not serving. */
  mustServe: boolean;
  /** A guess at the limit on calls at once. */
  room: number;
  /** The other side takes one call on a connection, so a health check must not be that call. */
  oneCall: boolean;
}

export class Wire {
  room: number;
  /** Calls have begun to flow. */
  isOpen = false;
  /** It takes no more calls, and closes when its last has ended. */
  isRetired = false;
  hasFailed = false;
  hasTimedOut = false;
  isNotServing = false;
  takesOneCall = false;
  readonly #terms: Terms;
  readonly #headers: Record<string, string>;
  readonly #session: ClientHttp2Session;
  readonly #calls = new Set<Call>();
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  readonly #retireAt = performance.now() + LIFETIME_MS * (0.5 + Math.random() / 2);
  #idleSince = performance.now();
  #isGreeted = false;
  #ticks = 0;
  #silentTicks = 0;

  constructor(address: string, endpoint: Endpoint, terms: Terms) {
    this.room = terms.room;
    this.#terms = terms;
    this.#headers = {
      ":method": "POST",
      "content-type": "application/grpc",
      te: "trailers",
      ...endpoint.headers,
    };
    const session = openSession(address, endpoint);
    this.#session = session;
    session.on("error", (error) => this.#lose(messageOf(error)));
    session.on("close", () => this.#lose("the connection was closed by the other side"));
    session.on("remoteSettings", ({ maxConcurrentStreams = Number.POSITIVE_INFINITY }) => {
      // One stream is kept for health checks.
      this.room = Math.max(maxConcurrentStreams - 1, 1);
      this.#isGreeted = true;
      if (terms.oneCall) this.#open();
    });
    session.on("goaway", (_code, lastStream) => {
      this.takesOneCall = lastStream === 1;
      if (this.isOpen) this.retire();
      else this.fail("the server is going away");
    });
    void this.#checkHealth();
  }

  /** False if this wire cannot take it. Only while it has calls does it keep the process alive. */
  tryStart(call: Call): boolean {
    const now = performance.now();
    if (now > this.#retireAt || this.#isStale(now) || this.#session.closed) this.retire();
    if (this.isRetired || this.#calls.size >= this.room) return false;
    if (!this.#calls.size) this.#session.ref();
    this.#calls.add(call);
    this.isRetired ||= this.#terms.oneCall;
    void call.ended.then(({ code }) => this.#release(call, code === "OK"));
    if (this.isOpen) this.#begin(call);
    return true;
  }

  retire(): void {
    this.isRetired = true;
    if (!this.#calls.size) this.fail("the connection was closed");
  }

  fail(message: string): void {
    if (this.hasFailed) return;
    this.hasFailed = this.isRetired = true;
    clearInterval(this.#ticker);
    for (const call of this.#calls) {
      call.end({ code: "UNAVAILABLE", message, refused: !call.hasBegun });
    }
    // This may run inside a read of the session, where Node would free a stream that is in use.
    setImmediate(() => this.#session.destroy());
  }

  #lose(cause: string): void {
    const hint = this.#isGreeted ? "" : "; does a router listen there, and agree about TLS?";
    this.fail(cause + hint);
  }

  #isStale(now: number): boolean {
    return !this.#calls.size && now - this.#idleSince > STALE_MS;
  }

  #begin(call: Call): void {
    try {
      call.begin(this.#session.request({ ...this.#headers, ...call.headers }));
    } catch (error) {
      // The session has ended, and has not said so yet.
      this.isRetired = true;
      call.end({ code: "UNAVAILABLE", message: messageOf(error), refused: true });
    }
  }

  #release(call: Call, wasAnswered: boolean): void {
    this.#calls.delete(call);
    if (wasAnswered) this.#silentTicks = 0;
    if (this.#calls.size || this.hasFailed) return;
    this.#idleSince = performance.now();
    this.#session.unref();
    // The next caller should not inherit the delay of an opening that has not ended.
    if (this.isRetired || !this.isOpen) this.retire();
  }

  #open(): void {
    if (this.isOpen || this.hasFailed) return;
    this.isOpen = true;
    for (const [index, call] of [...this.#calls].filter((each) => !each.status).entries()) {
      if (index < this.room) this.#begin(call);
      else call.end({ code: "UNAVAILABLE", message: "too many calls at once", refused: true });
    }
  }

  async #checkHealth(): Promise<void> {
    if (this.#terms.oneCall || this.#session.closed) return;
    const check = new Call({ ":path": HEALTH_PATH });
    check.send(HEALTH_REQUEST, true);
    this.#begin(check);
    await check.ended;
    if (!this.#isGreeted || this.hasFailed || this.#session.destroyed) return;
    // Any other answer will do, since a proxy may not pass health checks on.
    this.isNotServing = NOT_SERVING.equals(check.take() ?? HEALTH_REQUEST);
    if (!this.isNotServing) this.#open();
    else if (this.isOpen) this.retire();
    else if (this.#terms.mustServe) this.fail("the router is not serving");
    else this.#open();
  }

  #tick(): void {
    this.#ticks++;
    if (!this.isOpen) {
      if (this.#ticks < OPENING_TICKS) return;
      if (this.#isGreeted && !this.#terms.mustServe) this.#open();
      else this.#timeOut(`no answer within ${(OPENING_TICKS * TICK_MS) / 1000} s of connecting`);
    } else if (!this.#calls.size) {
      if (this.#isStale(performance.now())) this.retire();
    } else if (++this.#silentTicks === PING_TICKS) {
      this.#ping();
    } else if (this.#silentTicks > 2 * PING_TICKS) {
      this.#timeOut(`no answer to a ping within ${(PING_TICKS * TICK_MS) / 1000} s`);
    } else if (this.#ticks % HEALTH_CHECK_TICKS === 0) {
      void this.#checkHealth();
    }
  }

  #ping(): void {
    if (this.#session.destroyed) return;
    this.#session.ping((error) => {
      if (!error) this.#silentTicks = 0;
    });
  }

  #timeOut(message: string): void {
    this.hasTimedOut = true;
    this.isNotServing ||= this.#isGreeted && !this.isOpen;
    this.fail(message);
  }
}
