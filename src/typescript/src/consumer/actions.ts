/** Settlements without their tokens, serialized. Protobuf merges such a part with the token's. */

import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { SettlementSchema } from "../gen/shardq/v1/task_pb.js";
import { Fields } from "../protocol/fields.js";

export type Action = NonNullable<MessageInitShape<typeof SettlementSchema>["action"]>;

export function serialize(action: Action): Uint8Array {
  return toBinary(SettlementSchema, create(SettlementSchema, { action }));
}

/** Whether it says that the attempt has done its work. */
export function isSuccess(action: Uint8Array): boolean {
  const { fail, release } = SettlementSchema.field;
  return ![fail, release].some(({ number }) => new Fields(action).seek(number));
}

export const COMPLETE = serialize({ case: "complete", value: {} });
export const RELEASE = serialize({ case: "release", value: {} });
export const EXTEND = serialize({ case: "extend", value: {} });
