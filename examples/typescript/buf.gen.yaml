version: v2
clean: true
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/shardq/v1/task.proto
      - ../../protos/shardq/v1/task_service.proto
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: gen
    strategy: all
    opt:
      - outputServices=grpc-js
      - esModuleInterop=true
      - env=node
      - importSuffix=.js
