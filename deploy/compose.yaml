# Postgres and `shardq serve` on one machine. Run ./setup.sh first.
name: shardq-serve

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: postgres -c autovacuum_naptime=10s
    environment:
      POSTGRES_USER: shardq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run setup.sh first}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image's first start has a passing server on the socket alone.
      test: pg_isready --host 127.0.0.1 --username shardq
      interval: 2s
      start_period: 60s

  shardq:
    image: shardq:0.3.0
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: never
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 20s
    environment:
      DATABASE_URL: postgresql://shardq:${POSTGRES_PASSWORD:?run setup.sh first}@postgres/shardq
      SHARDQ_ADMIN_TOKEN: ${SHARDQ_ADMIN_TOKEN:?run setup.sh first}
      SHARDQ_TOKENS: ${SHARDQ_TOKENS:-}
      # The name by which other services in this file reach it.
      SHARDQ_HOSTS: shardq
      # Nothing leaves this machine. Before you publish a port more widely, replace this with
      # SHARDQ_SERVER_CERT and SHARDQ_SERVER_KEY.
      SHARDQ_PLAINTEXT: "true"
    ports: ["127.0.0.1:7470:7470", "127.0.0.1:7471:7471"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1:7471"); c.request("GET", "/healthz"); exit(c.getresponse().status != 200)
      interval: 5s
      start_period: 30s
    depends_on:
      postgres: {condition: service_healthy}

volumes:
  postgres:
