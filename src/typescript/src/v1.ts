/** `shardq/v1`: the API's messages and enums, for `client.rpc`. */

export * from "./gen/shardq/v1/admin_service_pb.js";
export * from "./gen/shardq/v1/chain_service_pb.js";
export * from "./gen/shardq/v1/schedule_pb.js";
export * from "./gen/shardq/v1/task_pb.js";
export * from "./gen/shardq/v1/task_service_pb.js";
