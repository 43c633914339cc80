version: v2
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/shardq/v1/task.proto
      - ../../protos/shardq/v1/task_service.proto
plugins:
  - protoc_builtin: cpp
    out: gen
  - local: grpc_cpp_plugin
    out: gen
