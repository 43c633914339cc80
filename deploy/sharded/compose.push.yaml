# An application with no shardq code, and the pusher that sends it the tasks of the queue `greet`.
# It adds to compose.yaml: see docs/deployment.md.
services:
  # Put your own image here. It publishes no port, since it does not check who calls it.
  app:
    image: node:22-slim
    restart: unless-stopped
    init: true
    user: node
    read_only: true
    cap_drop: [ALL]
    command: node /app/server.mjs
    environment: {HOST: 0.0.0.0, PORT: "8080"}
    volumes: ["../../examples/push:/app:ro"]

  pusher:
    image: shardq:0.3.0
    pull_policy: never
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    command: push greet http://app:8080/ --timeout 30s
    # Longer than --timeout, so that requests in progress end.
    stop_grace_period: 40s
    environment:
      SHARDQ_TARGET: router-1:7470,router-2:7470
      SHARDQ_TOKEN: ${SHARDQ_PUSH_TOKEN:?make a token for the pusher first}
    # Compose stops the pusher before these.
    depends_on: [app, router-1, router-2]
