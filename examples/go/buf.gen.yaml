version: v2
clean: true
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/shardq/v1/task.proto
      - ../../protos/shardq/v1/task_service.proto
plugins:
  - local: protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
