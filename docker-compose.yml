# `docker compose up` serves the example tools and a scripted model at http://127.0.0.1:8000.
# .env.example switches to a real model and turns keys on. The guide is docs/deploying.md.

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 20m, max-file: "5" }

x-toolrelay: &toolrelay
  <<: *service
  build:
    context: .
    args: [PYTHON_IMAGE]
  init: true
  cap_drop: [ALL]

# A name with no value is passed on from .env or the shell, if it is set there.
x-settings: &settings
  TOOLRELAY_REDIS_URL: ${TOOLRELAY_REDIS_URL:-redis://:${REDIS_PASSWORD:-toolrelay}@redis:6379/0}
  TOOLRELAY_REDIS_WAIT_REPLICAS:
  TOOLRELAY_REDIS_ALLOW_DATA_LOSS:
  # Set to nothing in .env, this keeps files and large values in Redis.
  TOOLRELAY_STORE_URL: ${TOOLRELAY_STORE_URL-file:///store}
  TOOLRELAY_MAX_FILE_BYTES:
  TOOLRELAY_LEASE_SECONDS:
  TOOLRELAY_RETENTION_SECONDS:
  TOOLRELAY_REDIS_START_SECONDS:
  TOOLRELAY_MAX_RESULT_BYTES:
  TOOLRELAY_LOG_LEVEL:
  TOOLRELAY_LOG_FORMAT:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  OTEL_EXPORTER_OTLP_PROTOCOL:
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
  OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_SERVICE_NAME:
  OTEL_TRACES_EXPORTER:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:

# Workers run tool code, so they get neither the model's key nor the API's.
x-worker: &worker
  <<: *toolrelay
  environment:
    <<: *settings
    TOOLRELAY_HEALTH_FILE: /tmp/listed
    TOOLRELAY_PUBLIC_URL: ${TOOLRELAY_PUBLIC_URL:-http://proxy:8000}
    TOOLRELAY_DEMO_DB: /data/demo.db
  volumes: ["demo:/data", "store:/store"]
  depends_on:
    redis: { condition: service_healthy }
  # A stopping worker exits as soon as its calls have ended. This only has to outlast their timeouts.
  stop_grace_period: 24h
  healthcheck:
    # Each heartbeat that Redis accepts dates the file at the end of this worker's lease.
    test: find /tmp/listed -newermt now | grep -q .
    interval: 5s
    start_period: 2m

services:
  redis:
    <<: *service
    image: ${REDIS_IMAGE:-redis:7.4-alpine}
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --requirepass
      - ${REDIS_PASSWORD:-toolrelay}
    environment:
      # The default is no secret. It is there because redis-cli fails on an empty password.
      REDISCLI_AUTH: ${REDIS_PASSWORD:-toolrelay}
    volumes: ["redis:/data"]
    stop_grace_period: 1m
    healthcheck:
      # While it loads its data, Redis answers with an error, and redis-cli still exits with 0.
      test: redis-cli ping | grep -q PONG
      interval: 3s
      start_period: 5m

  postgres:
    <<: *service
    image: ${POSTGRES_IMAGE:-postgres:17-alpine}
    environment:
      POSTGRES_USER: toolrelay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-toolrelay}
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    stop_grace_period: 1m
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on a socket.
      test: pg_isready --host 127.0.0.1 --username toolrelay
      interval: 3s
      start_period: 5m

  proxy:
    <<: *service
    image: ${HAPROXY_IMAGE:-haproxy:3.2-alpine}
    cap_drop: [ALL]
    ports: ["127.0.0.1:${TOOLRELAY_PORT:-8000}:8000"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:8000/readyz
      interval: 3s
      start_period: 5m

  orchestrator:
    <<: *toolrelay
    environment:
      <<: *settings
      TOOLRELAY_DATABASE_URL: ${TOOLRELAY_DATABASE_URL:-postgresql://toolrelay:${POSTGRES_PASSWORD:-toolrelay}@postgres/toolrelay}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-http://scripted-model:8089/v1}
      OPENAI_API_KEY:
      ANTHROPIC_BASE_URL:
      ANTHROPIC_API_KEY:
      TOOLRELAY_MODEL: ${TOOLRELAY_MODEL:-scripted}
      TOOLRELAY_MODEL_API:
      # A path in the container, like TOOLRELAY_KEYS_FILE.
      TOOLRELAY_MODELS_FILE:
      TOOLRELAY_MODEL_RETRY_SECONDS:
      TOOLRELAY_MODEL_TIMEOUT_SECONDS:
      TOOLRELAY_MODEL_ATTEMPTS:
      TOOLRELAY_MODEL_CONCURRENCY:
      TOOLRELAY_STRIP_FIELDS:
      TOOLRELAY_IDEMPOTENCY_CACHE_SECONDS:
      TOOLRELAY_AUDIT_AND_USAGE_DAYS:
      TOOLRELAY_MAX_BACKLOG:
      TOOLRELAY_MAX_CALLS_PER_TURN:
      TOOLRELAY_MAX_BODY_BYTES:
      TOOLRELAY_MAX_CONNECTIONS:
      TOOLRELAY_HEADER_TIMEOUT_SECONDS:
      TOOLRELAY_API_KEY:
      # A path in the container. Until the file is mounted there, the orchestrator does not start.
      TOOLRELAY_KEYS_FILE:
      # Safe only because the one published port is on 127.0.0.1. Keys, once set, are required.
      TOOLRELAY_ALLOW_ANONYMOUS: ${TOOLRELAY_ALLOW_ANONYMOUS:-true}
      TOOLRELAY_ALLOWED_HOSTS: proxy,orchestrator,${TOOLRELAY_ALLOWED_HOSTS:-}
      TOOLRELAY_WEBHOOK_SECRET:
      TOOLRELAY_WEBHOOK_HOSTS:
    volumes: ["store:/store"]
    depends_on:
      redis: { condition: service_healthy }
      postgres: { condition: service_healthy }
    stop_grace_period: 45s
    healthcheck:
      test:
        - CMD
        - python
        - -Sc
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/readyz")
      interval: 10s
      start_period: 2m

  worker:
    <<: *worker
    command: toolrelay worker toolrelay.demo.tools --queues default

  worker-slow:
    <<: *worker
    command: toolrelay worker toolrelay.demo.tools --queues slow --concurrency 4

  scripted-model:
    <<: *toolrelay
    command: python -m toolrelay.demo.script --host 0.0.0.0 --port 8089
    deploy:
      replicas: ${SCRIPTED_MODEL_REPLICAS:-1}
    healthcheck:
      test:
        - CMD
        - python
        - -Sc
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8089/v1/models")
      interval: 10s
      start_period: 2m

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    cap_drop: [ALL]
    environment:
      PROMETHEUS_API_KEY:
      TOOLRELAY_API_KEY:
    # Prometheus reads a key from a file, but not from its environment.
    entrypoint:
      - sh
      - -ec
      - |
        printf %s "$${PROMETHEUS_API_KEY:-$${TOOLRELAY_API_KEY:-none}}" > /tmp/toolrelay-key
        exec prometheus --config.file=/etc/toolrelay/prometheus.yml --storage.tsdb.path=/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/toolrelay:ro", "prometheus:/prometheus"]
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:9090/-/ready
      interval: 10s
      start_period: 2m

  grafana:
    <<: *service
    profiles: [monitoring]
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    cap_drop: [ALL]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/toolrelay/toolrelay.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/toolrelay:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:3000/api/health
      interval: 10s
      start_period: 2m

volumes:
  redis:
  postgres:
  store:
  demo:
  prometheus:
  grafana:
