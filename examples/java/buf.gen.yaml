version: v2
clean: true
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/shardq/v1/task.proto
      - ../../protos/shardq/v1/task_service.proto
plugins:
  - protoc_builtin: java
    out: gen
  - local: grpc_java_plugin
    out: gen
