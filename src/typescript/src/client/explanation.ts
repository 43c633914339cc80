/** Why a task is not running. */

import { timestampDate } from "@bufbuild/protobuf/wkt";
import * as api from "../gen/shardq/v1/task_pb.js";
import { type Word, wordOf } from "../model/task.js";
import type { Names } from "./changes.js";

/** `"unspecified"` for a task that could not be looked at. */
export type WaitReason = Word<typeof api.WaitReason> | "unspecified";

export interface WaitCause extends Names {
  reason: WaitReason;
  /** For people: the cause and the way out. */
  message: string;
  /** When time alone ends this cause, if that is known. */
  endTime: Date | undefined;
}

export interface Explanation {
  reason: WaitReason;
  message: string;
  /** The task itself, then the one in front of it or its step. The last is where work is stuck. */
  causes: WaitCause[];
}

export function explanationFrom(explanation: api.Explanation | undefined): Explanation {
  const { reason = 0, message = "", causes = [] } = explanation ?? {};
  return { reason: wordOf(api.WaitReason, reason), message, causes: causes.map(causeFrom) };
}

function causeFrom({ reason, message, queue, key, group, endTime }: api.WaitCause): WaitCause {
  const names = { queue, key, group };
  const ends = endTime && timestampDate(endTime);
  return { ...names, reason: wordOf(api.WaitReason, reason), message, endTime: ends };
}
