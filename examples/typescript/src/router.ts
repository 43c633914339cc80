import { readFileSync } from "node:fs";
import { credentials, Metadata } from "@grpc/grpc-js";
import { TaskServiceClient } from "../gen/shardq/v1/task_service.js";

const { env } = process;
const read = (path?: string) => (path ? readFileSync(path) : null);

/** Connects as the SHARDQ_ variables say. */
export function connect(): TaskServiceClient {
  const { SHARDQ_TLS_CA: ca, SHARDQ_TLS_CERT: certificate, SHARDQ_TLS_KEY: key } = env;
  const security =
    ca || certificate || env.SHARDQ_TLS === "1"
      ? credentials.createSsl(read(ca), read(key), read(certificate))
      : credentials.createInsecure();
  return new TaskServiceClient(env.SHARDQ_TARGET || "127.0.0.1:7470", security, {
    // By default gRPC waits up to two minutes to reconnect, which outlasts a lease.
    "grpc.max_reconnect_backoff_ms": 1000,
    // Pings end a stream whose router has gone silent.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 5000,
  });
}

/** Pass this to every call. */
export const metadata = new Metadata();
if (env.SHARDQ_TOKEN) metadata.set("authorization", `Bearer ${env.SHARDQ_TOKEN}`);
