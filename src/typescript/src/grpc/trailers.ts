/** The status in a response's headers or trailers. */

import type { IncomingHttpHeaders } from "node:http2";
import { unescape as percentDecode } from "node:querystring";
import { fromBinary } from "@bufbuild/protobuf";
import { ErrorInfoSchema, ErrorStatusSchema } from "../gen/shardq/v1/status_pb.js";
import { CODES, type Status, statusOfProxy } from "../protocol/statuses.js";

const ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo";

/** Nothing for the headers that begin a good response. */
export function statusIn(headers: IncomingHttpHeaders): Status | undefined {
  if (headers["grpc-status"] !== undefined) {
    return {
      code: CODES[Number(headers["grpc-status"])] ?? "UNKNOWN",
      message: percentDecode(String(headers["grpc-message"] ?? "")),
      ...causeIn(headers["grpc-status-details-bin"]),
    };
  }
  const http = Number(headers[":status"] ?? 200);
  const isGrpc = http === 200 && headers["content-type"]?.startsWith("application/grpc");
  return isGrpc ? undefined : statusOfProxy(http);
}

function causeIn(encoded: unknown): Partial<Status> {
  if (typeof encoded !== "string") return {};
  try {
    const { details } = fromBinary(ErrorStatusSchema, Buffer.from(encoded, "base64"));
    for (const { value } of details.filter(({ typeUrl }) => typeUrl === ERROR_INFO)) {
      const { domain, reason, metadata } = fromBinary(ErrorInfoSchema, value);
      const index = metadata.index ? Number(metadata.index) : undefined;
      if (domain === "shardq") return { reason, index, problem: metadata.problem };
    }
  } catch {
    // A proxy may send details of its own. The status holds without them.
  }
  return {};
}
