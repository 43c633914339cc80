# Two routers, three shards, Prometheus and Grafana on one machine. Run ./setup.sh first.
name: shardq

x-node: &node
  image: shardq:0.3.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 20s
  # The folder and not the file, so that an editor's save by rename is seen.
  volumes: ["./config:/etc/shardq:ro"]
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection("127.0.0.1:7471"); c.request("GET", "/healthz"); exit(c.getresponse().status != 200)
    interval: 5s
    start_period: 30s
  depends_on:
    init: {condition: service_completed_successfully}

x-broker-environment: &broker-environment
  SHARDQ_DSN: postgresql://shardq:${POSTGRES_PASSWORD:?run setup.sh first}@postgres/shardq
  SHARDQ_NODE_SECRET: ${SHARDQ_NODE_SECRET:?run setup.sh first}

x-router: &router
  <<: *node
  # Add --processes N to use N cores.
  command: router --config /etc/shardq/cluster.toml
  environment:
    SHARDQ_NODE_SECRET: ${SHARDQ_NODE_SECRET:?run setup.sh first}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: postgres -c shared_buffers=1GB -c max_wal_size=8GB -c autovacuum_naptime=10s
    shm_size: 1gb
    environment:
      POSTGRES_USER: shardq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run setup.sh first}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image's first start has a passing server on the socket alone.
      test: pg_isready --host 127.0.0.1 --username shardq
      interval: 2s
      start_period: 60s

  init:
    <<: *node
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: init --config /etc/shardq/cluster.toml
    environment: *broker-environment
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  broker-a:
    <<: *node
    command: broker --config /etc/shardq/cluster.toml --shard a --listen 0.0.0.0:7480 --http 0.0.0.0:7471
    environment: *broker-environment

  broker-b:
    <<: *node
    command: broker --config /etc/shardq/cluster.toml --shard b --listen 0.0.0.0:7480 --http 0.0.0.0:7471
    environment: *broker-environment

  broker-c:
    <<: *node
    command: broker --config /etc/shardq/cluster.toml --shard c --listen 0.0.0.0:7480 --http 0.0.0.0:7471
    environment: *broker-environment

  # Ports are published on loopback only, because nothing here has TLS.
  router-1:
    <<: *router
    ports: ["127.0.0.1:7470:7470", "127.0.0.1:7471:7471"]

  router-2:
    <<: *router
    ports: ["127.0.0.1:7472:7470", "127.0.0.1:7473:7471"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets: [metrics_token]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run setup.sh first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/shardq.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/shardq.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/shardq.yml:ro
      - ../grafana/shardq.json:/etc/grafana/dashboards/shardq.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

secrets:
  metrics_token: {environment: SHARDQ_METRICS_TOKEN}

volumes:
  postgres:
  prometheus:
  grafana:
