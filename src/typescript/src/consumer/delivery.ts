/** A lease that the consumer holds. */

import { fromBinary } from "@bufbuild/protobuf";
import { type Task, TaskSchema } from "../gen/shardq/v1/task_pb.js";
import { Fields } from "../protocol/fields.js";
import type { Settled } from "./messages.js";

const LEASE_TOKEN = TaskSchema.field.leaseToken.number;
const LEASE_LAPSED = TaskSchema.field.leaseLapsed.number;

export class Delivery {
  /** The call that it is part of, which occupies a place until none of its `tasks` is left. */
  call: { tasks: number } | undefined;
  /** Its serialized settlement, once that is decided. The lease is kept until it is answered. */
  action: Uint8Array | undefined;
  overruled: Settled["overruled"];
  /** The latest progress, until the cluster has it. */
  unsentProgress: Uint8Array | undefined;
  /** How many values of its output the cluster has. */
  storedOutput = 0;
  isOutputClosed = false;
  /** Why the cluster refused its output, until an `emit` has thrown that. */
  unheardRefusal: { error: string; reason: string } | undefined;
  isCancelled = false;
  isLost = false;
  wasRepeated = false;
  /** The memory that it is counted as, once it has left its place unanswered. */
  unreportedBytes = 0;

  /** Whether the lease of its last attempt lapsed. */
  readonly hadLapsed: boolean = false;
  readonly #response: Uint8Array;
  readonly #start: number;
  readonly #end: number;
  readonly #tokenStart: number = 0;
  readonly #tokenEnd: number = 0;

  /** It keeps places in the response, since thousands of lasting views burden the collector. */
  constructor(
    readonly handler: number,
    readonly id: number,
    readonly receivedAt: number,
    response: Uint8Array,
    { start, end }: Fields,
  ) {
    this.#response = response;
    this.#start = start;
    this.#end = end;
    for (const field = new Fields(response, start, end); field.next(); ) {
      if (field.number === LEASE_LAPSED) this.hadLapsed = true;
      if (field.number !== LEASE_TOKEN) continue;
      this.#tokenStart = field.start;
      this.#tokenEnd = field.end;
    }
  }

  get size(): number {
    return this.#end - this.#start;
  }

  /** The serialized `Task`. */
  get data(): Uint8Array {
    return this.#response.subarray(this.#start, this.#end);
  }

  get token(): Uint8Array {
    return this.#response.subarray(this.#tokenStart, this.#tokenEnd);
  }

  get leaseToken(): string {
    return Buffer.from(this.token).toString();
  }

  decode(): Task {
    return fromBinary(TaskSchema, this.data);
  }
}
