/** The client for Node, over gRPC. */

import { Connection } from "../grpc/connection.js";
import { type Endpoint, type EndpointOptions, findEndpoint } from "../grpc/endpoint.js";
import { checkedOptions, refuseUnknown } from "../values/checks.js";
import type { Duration } from "../values/durations.js";
import { BaseClient } from "./base-client.js";
import { Caller } from "./caller.js";
import { Gatherer } from "./gatherer.js";

export interface ClientOptions extends EndpointOptions {
  /** Bounds each call, retries included. Default: 30 s. */
  timeout?: Duration | undefined;
}

const OPTIONS = ["target", "token", "timeout", "tls", "tlsCa", "tlsCert", "tlsKey"];

// Apart from the client, so that logging one shows no token.
const settings = new WeakMap<Client, ClientOptions>();

/** Nothing is read or opened until the first call. Concurrent enqueues share a request. */
export class Client extends BaseClient {
  /** A string is the `target`. */
  constructor(options: ClientOptions | string = {}) {
    const own = typeof options === "string" ? { target: options } : { ...checkedOptions(options) };
    refuseUnknown(own, OPTIONS);
    const caller = new Caller(() => new Connection(findEndpoint(own)), own.timeout);
    const gatherer = new Gatherer(caller);
    super(caller, (task) => gatherer.tryWithOthers(task));
    settings.set(this, own);
  }
}

/** For a worker, which connects with its client's settings. */
export function endpointOf(client: Client): Endpoint {
  return findEndpoint(settings.get(client) ?? {});
}
