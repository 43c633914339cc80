/** One try at sending settlements, in as many requests as they need. */

import { create, fromBinary } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { FailedPrecondition, InvalidArgument, PermissionDenied, ShardqError } from "../errors.js";
import {
  SettlementSchema,
  SettleOutcome,
  type SettleResult,
  SettleResultSchema,
} from "../gen/shardq/v1/task_pb.js";
import {
  SettleRequestSchema,
  SettleResponseSchema,
  TaskService,
} from "../gen/shardq/v1/task_service_pb.js";
import type { Connection } from "../grpc/connection.js";
import { inBatches } from "../protocol/pacer.js";
import { Splitter } from "../protocol/splitter.js";

// Long enough for a router to wait out a shard that is away, and say so.
const ATTEMPT_MS = 15_000;
// Near enough to cut batches by.
const TOKEN_BYTES = 100;
const SETTLEMENTS = SettleRequestSchema.field.settlements.number;
const LEASE_TOKEN = SettlementSchema.field.leaseToken.number;
const { LengthDelimited } = WireType;
const REFUSALS = [InvalidArgument, PermissionDenied, FailedPrecondition];

export interface Settlement {
  token: Uint8Array;
  action: Uint8Array;
}

/** An error says that the cluster may not have heard of it. */
export type Answer = SettleResult | ShardqError;

export const attemptBounds = () => ({ deadline: performance.now() + ATTEMPT_MS });

/** The same request would get the same answer. */
export const isRefusal = (answer: unknown) => REFUSALS.some((Kind) => answer instanceof Kind);

export const sizeOf = ({ action }: Settlement) => TOKEN_BYTES + action.length;

export class Settling {
  readonly #connection: Connection;
  readonly #splitter = new Splitter(sizeOf);

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** A failure in one part does not keep the later ones, for healthy shards, from being sent. */
  async send(settlements: Settlement[]): Promise<Answer[]> {
    const answers: Answer[][] = [];
    for (const batch of inBatches(settlements, sizeOf)) {
      for await (const [part, answer] of this.#splitter.inParts(batch, (it) => this.#call(it))) {
        answers.push(answer instanceof ShardqError ? await this.#failed(part, answer) : answer);
      }
    }
    return ([] as Answer[]).concat(...answers);
  }

  /** A request that is refused as a whole is halved until the refused settlement is alone. */
  async #failed(part: Settlement[], error: ShardqError): Promise<Answer[]> {
    if (!isRefusal(error)) return part.map(() => error);
    const half = part.length >> 1;
    if (half)
      return (await this.send(part.slice(0, half))).concat(await this.send(part.slice(half)));
    const { message, reason } = error;
    return [
      create(SettleResultSchema, { outcome: SettleOutcome.REJECTED, error: message, reason }),
    ];
  }

  async #call(part: Settlement[]): Promise<SettleResult[]> {
    const request = new BinaryWriter();
    for (const { token, action } of part) {
      request.tag(SETTLEMENTS, LengthDelimited).fork();
      request.tag(LEASE_TOKEN, LengthDelimited).bytes(token);
      request.raw(action).join();
    }
    const { settle } = TaskService.method;
    const response = await this.#connection.exchange(settle, 0, request.finish(), attemptBounds());
    return fromBinary(SettleResponseSchema, response).results;
  }
}
