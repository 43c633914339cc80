/**
 * One gRPC call on a stream of `node:http2`: its messages, and the status that ends it.
 *
 * Retries and splitting depend on a proxy's HTTP status, and on whether a stream was refused.
 * The gRPC libraries for Node give those only in the wording of an error.
 */

import { type ClientHttp2Stream, constants, type IncomingHttpHeaders } from "node:http2";
import { MAX_MESSAGE_BYTES } from "../limits.js";
import type { Status } from "../protocol/statuses.js";
import { statusIn } from "./trailers.js";

// Whether the message is compressed, and its length.
const PREFIX_BYTES = 5;

export class Call {
  status: Status | undefined;
  sentBytes = 0;
  readonly startedAt = performance.now();
  readonly ended: Promise<Status>;
  #resolve!: (status: Status) => void;
  #stream: ClientHttp2Stream | undefined;
  #unsent: Buffer[] = [];
  #hasSentLast = false;
  #chunks: Buffer[] = [];
  #buffered = 0;
  #needed = PREFIX_BYTES;
  readonly #responses: Uint8Array[] = [];
  #wakers: (() => void)[] = [];

  /** It can be written to at once, and begins when its wire has opened. */
  constructor(readonly headers: Record<string, string>) {
    this.ended = new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  get hasBegun(): boolean {
    return this.#stream !== undefined;
  }

  begin(stream: ClientHttp2Stream): void {
    this.#stream = stream;
    let trailers: Status | undefined;
    let failure = "the stream ended without a status";
    stream.on("response", (headers: IncomingHttpHeaders) => {
      const status = statusIn(headers);
      if (status) this.end(status);
    });
    stream.on("data", (chunk: Buffer) => this.#read(chunk));
    stream.on("trailers", (headers: IncomingHttpHeaders) => {
      trailers = statusIn(headers);
    });
    // The trailers can come before the last of the data has been handed over.
    stream.on("end", () => trailers && this.end(trailers));
    stream.on("error", (error: Error) => {
      failure = error.message;
    });
    stream.on("close", () => {
      const refused = stream.rstCode === constants.NGHTTP2_REFUSED_STREAM;
      const isKnown = trailers && trailers.code !== "OK";
      this.end((isKnown && trailers) || { code: "UNAVAILABLE", message: failure, refused });
    });
    // A proxy may end its response early, and then never close a stream whose requests go on.
    stream.on("end", () => setImmediate(() => this.end({ code: "UNAVAILABLE", message: failure })));
    this.#flush();
  }

  send(message: Uint8Array, isLast = false): void {
    const frame = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
    frame.writeUInt32BE(message.length, frame.writeUInt8(0));
    frame.set(message, PREFIX_BYTES);
    this.sentBytes += frame.length;
    this.#unsent.push(frame);
    this.#hasSentLast = isLast;
    this.#flush();
  }

  endRequests(): void {
    this.#hasSentLast = true;
    this.#flush();
  }

  get canReceive(): boolean {
    return this.#responses.length > 0 || this.status !== undefined;
  }

  /** Resolves once there is a response to take, or a status. */
  async readable(): Promise<void> {
    if (!this.canReceive) await new Promise<void>((wake) => this.#wakers.push(wake));
  }

  take(): Uint8Array | undefined {
    return this.#responses.shift();
  }

  /** The first status stands. A stream that is still open is cancelled. */
  end(status: Status): void {
    if (this.status) return;
    this.status = status;
    const stream = this.#stream;
    if (stream && !stream.closed && !(status.code === "OK" && this.#hasSentLast)) {
      stream.close(constants.NGHTTP2_CANCEL);
    }
    this.#resolve(status);
    this.#wake();
  }

  #flush(): void {
    if (!this.#stream?.writable || this.status) return;
    const last = this.#hasSentLast ? this.#unsent.pop() : undefined;
    for (const frame of this.#unsent.splice(0)) this.#stream.write(frame);
    if (this.#hasSentLast) this.#stream.end(last);
  }

  #read(chunk: Buffer): void {
    if (this.status) return;
    this.#chunks.push(chunk);
    this.#buffered += chunk.length;
    if (this.#buffered < this.#needed) return;
    let data = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    for (this.#needed = PREFIX_BYTES; data.length >= PREFIX_BYTES; this.#needed = PREFIX_BYTES) {
      const length = data.readUInt32BE(1);
      if (data[0] !== 0 || length > MAX_MESSAGE_BYTES) {
        this.end({ code: "INTERNAL", message: "a response is compressed, or over 64 MiB" });
        return;
      }
      this.#needed = PREFIX_BYTES + length;
      if (data.length < this.#needed) break;
      this.#responses.push(new Uint8Array(data.subarray(PREFIX_BYTES, this.#needed)));
      data = data.subarray(this.#needed);
      this.#wake();
    }
    this.#chunks = data.length ? [data] : [];
    this.#buffered = data.length;
  }

  #wake(): void {
    for (const wake of this.#wakers.splice(0)) wake();
  }
}
