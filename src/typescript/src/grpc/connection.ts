/** Calls with failover: stay with one router until it fails, then go round the others. */

import { type DescMethod, fromBinary, type Message, toBinary } from "@bufbuild/protobuf";
import { InvalidArgument, messageOf, type ShardqError } from "../errors.js";
import { MAX_MESSAGE_BYTES } from "../limits.js";
import { levelOf, pathOf } from "../protocol/levels.js";
import { CLOSED, errorFrom, type Status, TOO_LATE, tooLarge } from "../protocol/statuses.js";
import type { Bounds, Transport } from "../protocol/transport.js";
import { atDeadline } from "../values/timers.js";
import { Call } from "./call.js";
import type { Endpoint } from "./endpoint.js";
import { Router } from "./router.js";
import type { Wire } from "./wire.js";

// After so many routers in a row that are not serving, any will do: its own error says more.
const MOST_REFUSALS = 4;
// A router that was silent costs seconds to try, so for this long one that answers is preferred.
const SHUNNED_MS = 30_000;
// The header has room for eight digits.
const LONGEST_TIMEOUT_MS = 99_999_999;
// For these a time-out is an ordinary answer.
const WAITS = /^(Await|Call|ReadOutput)/;
const ABORTED: Status = { code: "ABORTED", message: "the caller gave up" };

export class Connection implements Transport {
  isClosed = false;
  readonly #routers: Router[];
  #router: Router;
  #refusals = 0;
  #lastRefusal: Wire | undefined;

  constructor(endpoint: Endpoint) {
    this.#routers = endpoint.addresses.map((address) => new Router(address, endpoint));
    // A random start spreads clients over the routers.
    this.#router = this.#routers[Math.floor(Math.random() * this.routerCount)] as Router;
  }

  get routerCount(): number {
    return this.#routers.length;
  }

  async attempt(method: DescMethod, request: Message, bounds: Bounds): Promise<Message> {
    let data: Uint8Array;
    try {
      data = toBinary(method.input, request);
    } catch (error) {
      throw new InvalidArgument(messageOf(error));
    }
    const response = await this.exchange(method, levelOf(method, request), data, bounds);
    return fromBinary(method.output, response);
  }

  /** As `attempt`, for a request that is already serialized. */
  async exchange(method: DescMethod, level: number, request: Uint8Array, bounds: Bounds) {
    if (request.length > MAX_MESSAGE_BYTES) throw errorFrom(tooLarge("64 MiB; send less at once"));
    for (let refusals = 0; ; refusals++) {
      bounds.signal?.throwIfAborted();
      const left = Math.ceil(bounds.deadline - performance.now());
      if (left <= 0) throw errorFrom(TOO_LATE, this.#router.address);
      const timeout = left <= LONGEST_TIMEOUT_MS && { "grpc-timeout": `${left}m` };
      const call = new Call({ ":path": pathOf(method, level), ...timeout });
      call.send(request, true);
      const { router, wire } = this.#start(call);
      let status = await endOf(call, bounds);
      this.#noteHealth(wire);
      const response = call.take();
      if (status.code === "OK" && response) return response;
      if (status === ABORTED) throw bounds.signal?.reason;
      if (status.code === "UNIMPLEMENTED" && level) {
        status = tooOld(method, level, router.address);
        // During an upgrade, another router may be newer.
        this.#passOver(router, wire, true);
      } else {
        this.#blame(router, wire, status, WAITS.test(method.name));
      }
      if (!status.refused || refusals >= MOST_REFUSALS) throw errorFrom(status, router.address);
    }
  }

  /** A call whose requests go on. Once it has ended badly, `failure` gives its error. */
  openStream(method: DescMethod, headers: Record<string, string>) {
    const call = new Call({ ":path": pathOf(method), ...headers });
    const { router, wire } = this.#start(call);
    const failure = (status: Status): ShardqError => {
      this.#noteHealth(wire);
      this.#blame(router, wire, status, false);
      return errorFrom(status, router.address);
    };
    return { call, failure };
  }

  close(): void {
    this.isClosed = true;
    for (const router of this.#routers) router.close(CLOSED.message);
  }

  #start(call: Call): { router: Router; wire: Wire } {
    if (this.isClosed) throw errorFrom(CLOSED);
    const router = this.#router;
    return { router, wire: router.start(call, this.#refusals < MOST_REFUSALS) };
  }

  #noteHealth(wire: Wire): void {
    if (!wire.isNotServing) {
      if (wire.isOpen) this.#refusals = 0;
    } else if (wire !== this.#lastRefusal) {
      this.#lastRefusal = wire;
      this.#refusals++;
    }
  }

  #blame(router: Router, wire: Wire, status: Status, isWait: boolean): void {
    // A wire that is full or going away is no fault of the router.
    if (status.refused && !wire.hasFailed) return;
    if (status.code === "DEADLINE_EXCEEDED") this.#passOver(router, wire, isWait);
    if (status.code === "UNAVAILABLE" || status.code === "CANCELLED") this.#passOver(router, wire);
  }

  #passOver(failed: Router, wire: Wire, keepWire = false): void {
    const now = performance.now();
    const answers = wire.isOpen && !wire.hasFailed;
    if (wire.hasTimedOut) failed.shunnedUntil = now + SHUNNED_MS;
    if (!keepWire) failed.retire(wire);
    if (this.#router !== failed) return;
    const at = this.#routers.indexOf(failed);
    const others = [...this.#routers.slice(at + 1), ...this.#routers.slice(0, at)];
    this.#router = others.find((each) => !answers || each.shunnedUntil < now) ?? failed;
  }
}

async function endOf(call: Call, { deadline, signal }: Bounds): Promise<Status> {
  const abort = () => call.end(ABORTED);
  const cancelTimer = atDeadline(deadline, () => call.end(TOO_LATE));
  signal?.addEventListener("abort", abort);
  const status = await call.ended;
  cancelTimer();
  signal?.removeEventListener("abort", abort);
  // At the deadline a server may reset the call before our own timer has ended it.
  const isCut = status.code === "UNAVAILABLE" || status.code === "CANCELLED";
  return isCut && performance.now() >= deadline ? TOO_LATE : status;
}

function tooOld(method: DescMethod, level: number, address: string): Status {
  const message =
    `this ${method.name} needs level ${level} of the API, and the router at ${address} ` +
    "is older; upgrade it. Nothing was changed.";
  return { code: "FAILED_PRECONDITION", message, reason: "UPGRADE_NEEDED", refused: true };
}
