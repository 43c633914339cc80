/** Calls as JSON over a router's HTTP address, with nothing but `fetch`. */

import { type DescMethod, fromJsonString, type Message, toJsonString } from "@bufbuild/protobuf";
import { InvalidArgument, messageOf } from "../errors.js";
import { authorization } from "../protocol/credentials.js";
import {
  CLOSED,
  CODES,
  errorFrom,
  type Status,
  statusOfProxy,
  TOO_LATE,
} from "../protocol/statuses.js";
import type { Bounds, Transport } from "../protocol/transport.js";
import { atDeadline } from "../values/timers.js";

export class Fetcher implements Transport {
  isClosed = false;
  readonly #urls: string[];
  readonly #headers: Record<string, string>;
  readonly #fetch: typeof fetch;
  readonly #open = new Set<AbortController>();
  #at: number;

  constructor(urls: string, token: string, fetcher: typeof fetch) {
    this.#urls = (urls.match(/[^\s,]+/g) ?? [urls]).map(checkedUrl);
    this.#headers = { "content-type": "application/json", ...authorization(token) };
    this.#fetch = fetcher;
    this.#at = Math.floor(Math.random() * this.routerCount);
  }

  get routerCount(): number {
    return this.#urls.length;
  }

  async attempt(method: DescMethod, request: Message, bounds: Bounds): Promise<Message> {
    if (this.isClosed) throw errorFrom(CLOSED);
    const at = this.#at;
    const url = this.#urls[at] as string;
    let body: string;
    try {
      body = toJsonString(method.input, request);
    } catch (error) {
      throw new InvalidArgument(messageOf(error));
    }
    const answer = await this.#post(`${url}/v1/${method.parent.name}/${method.name}`, body, bounds);
    if (typeof answer === "string") {
      return fromJsonString(method.output, answer, { ignoreUnknownFields: true });
    }
    if (answer.code === "UNAVAILABLE" || answer.code === "DEADLINE_EXCEEDED") {
      this.#at = (at + 1) % this.routerCount;
    }
    throw errorFrom(answer, url);
  }

  close(): void {
    this.isClosed = true;
    for (const request of this.#open) request.abort(CLOSED);
  }

  async #post(url: string, body: string, { deadline, signal }: Bounds): Promise<string | Status> {
    signal?.throwIfAborted();
    const request = new AbortController();
    const abort = () => request.abort();
    const cancelTimer = atDeadline(deadline, () => request.abort(TOO_LATE));
    signal?.addEventListener("abort", abort);
    this.#open.add(request);
    try {
      // Some runtimes refuse a `fetch` that is called as a method.
      const send = this.#fetch;
      const init = { method: "POST", headers: this.#headers, body, signal: request.signal };
      // A redirect would turn the call into a GET.
      const response = await send(url, { ...init, redirect: "manual" });
      const text = await response.text();
      const isJson = response.headers.get("content-type")?.startsWith("application/json");
      if (response.ok && isJson) return text;
      return (isJson && statusIn(text)) || statusOfProxy(response.status);
    } catch (error) {
      signal?.throwIfAborted();
      if (request.signal.aborted) return request.signal.reason as Status;
      return { code: "UNAVAILABLE", message: messageOf((error as Error).cause ?? error) };
    } finally {
      cancelTimer();
      signal?.removeEventListener("abort", abort);
      this.#open.delete(request);
    }
  }
}

function checkedUrl(url: string): string {
  if (/^https?:\/\/[^/?#@]+(\/[^?#]*)?$/.test(url)) return url.replace(/\/+$/, "");
  throw new InvalidArgument("url must be a router's HTTP address, such as http://127.0.0.1:7471");
}

/** Nothing unless the body is a router's error. */
function statusIn(body: string): Status | undefined {
  try {
    const { code, message, reason, index } = JSON.parse(body) as Status;
    return CODES.includes(code) ? { code, message, reason, index } : undefined;
  } catch {
    return undefined;
  }
}
