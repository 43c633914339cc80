/** The client for any runtime that has `fetch`, over a router's HTTP address. */

import { Fetcher } from "../http/fetcher.js";
import { refuseUnknown } from "../values/checks.js";
import type { Duration } from "../values/durations.js";
import { BaseClient } from "./base-client.js";
import { Caller } from "./caller.js";

export interface FetchClientOptions {
  /** Routers' HTTP addresses, separated by commas, such as `http://127.0.0.1:7471`. */
  url: string;
  token?: string | undefined;
  /** Bounds each call, retries included. Default: 30 s. */
  timeout?: Duration | undefined;
  /** In place of the global one. */
  fetch?: typeof fetch | undefined;
}

/** Each call is a request of its own, since an edge runtime ties I/O to the request that began it. */
export class FetchClient extends BaseClient {
  constructor(options: FetchClientOptions) {
    refuseUnknown(options, ["url", "token", "timeout", "fetch"]);
    const { url = "", token = "", timeout } = options;
    super(new Caller(() => new Fetcher(url, token.trim(), options.fetch ?? fetch), timeout));
  }
}
