/** A client's way to the routers: its time-out, and a transport that is made when first needed. */

import { create } from "@bufbuild/protobuf";
import { methodNamed, type RequestOf, type ResponseOf, type RpcName } from "../protocol/methods.js";
import { type Bounds, persist, type Transport } from "../protocol/transport.js";
import { type Duration, positiveMilliseconds } from "../values/durations.js";

export interface WaitOptions {
  timeout?: Duration | undefined;
  /** Ends the wait, and leaves the task alone. */
  signal?: AbortSignal | undefined;
}

export class Caller {
  readonly timeout: number;
  readonly #connect: () => Transport;
  #transport: Transport | undefined;

  constructor(connect: () => Transport, timeout: Duration = "30s") {
    this.#connect = connect;
    this.timeout = positiveMilliseconds(timeout, "timeout");
  }

  get transport(): Transport {
    this.#transport ??= this.#connect();
    return this.#transport;
  }

  bounds({ timeout, signal }: WaitOptions = {}, byDefault = this.timeout): Bounds {
    const ms = timeout === undefined ? byDefault : positiveMilliseconds(timeout, "timeout");
    return { deadline: performance.now() + ms, signal };
  }

  /** With failover and retries. Each change in the request must have its request id. */
  call<Name extends RpcName>(name: Name, request: RequestOf<Name>, bounds = this.bounds()) {
    const method = methodNamed(name);
    const response = persist(this.transport, method, create(method.input, request), bounds);
    return response as Promise<ResponseOf<Name>>;
  }

  attempt<Name extends RpcName>(name: Name, request: RequestOf<Name>, bounds: Bounds) {
    const method = methodNamed(name);
    const response = this.transport.attempt(method, create(method.input, request), bounds);
    return response as Promise<ResponseOf<Name>>;
  }

  close(): void {
    this.#transport?.close();
    this.#transport = undefined;
  }
}
