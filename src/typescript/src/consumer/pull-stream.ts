/** One `Pull` stream, which answers each request once. */

import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import type { ShardqError } from "../errors.js";
import { PullRequestSchema, TaskService } from "../gen/shardq/v1/task_service_pb.js";
import type { Call } from "../grpc/call.js";
import type { Connection } from "../grpc/connection.js";
import type { Status } from "../protocol/statuses.js";
import { settlesWithin } from "../values/timers.js";

// A proxy takes a stream for one request. nginx allows that 1 MiB, and Traefik a minute.
const STREAM_MS = 10_000;
export const STREAM_BYTES = 512 << 10;
// A request goes out at least every STREAM_MS. A router needs 20 s to miss a ping, so it can tell
// that we froze, and leave our leases alone.
const HEADERS = { "shardq-max-silence": "15" };

export type PullRequest = MessageInitShape<typeof PullRequestSchema>;

export function serializePull(request: PullRequest): Uint8Array {
  return toBinary(PullRequestSchema, create(PullRequestSchema, request));
}

export class PullStream {
  readonly #call: Call;
  readonly #failure: (status: Status) => ShardqError;

  constructor(connection: Connection) {
    const { call, failure } = connection.openStream(TaskService.method.pull, HEADERS);
    this.#call = call;
    this.#failure = failure;
  }

  /** It is time to go on with another. */
  get isSpent(): boolean {
    const { startedAt, sentBytes } = this.#call;
    return performance.now() - startedAt > STREAM_MS || sentBytes > STREAM_BYTES;
  }

  get hasBegun(): boolean {
    return this.#call.hasBegun;
  }

  send(request: PullRequest): void {
    this.#call.send(serializePull(request));
  }

  async canReceive(patience: number): Promise<boolean> {
    return (
      this.#call.canReceive || (patience > 0 && settlesWithin(this.#call.readable(), patience))
    );
  }

  async receive(): Promise<Uint8Array> {
    await this.#call.readable();
    const response = this.#call.take();
    if (response) return response;
    const status = await this.#call.ended;
    const early = { code: "UNAVAILABLE", message: "the router ended the stream" } as const;
    throw this.#failure(status.code === "OK" ? early : status);
  }

  /** The router takes this for no break, and cuts no leases. */
  endRequests(): void {
    this.#call.endRequests();
  }

  cancel(message = "the stream was cancelled"): void {
    this.#call.end({ code: "UNAVAILABLE", message });
  }
}
