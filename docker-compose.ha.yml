# Adds two replicas, three sentinels and a second orchestrator. The guide is docs/guides/fail-over-redis.md.
#
#   docker compose -f docker-compose.yml -f docker-compose.ha.yml up -d --wait
#
# The addresses are fixed, because a sentinel stalls while it looks up the name of a container
# that is gone.

x-places: &places
  REDIS_NODES: ${HA_NETWORK:-172.29.77}.11 ${HA_NETWORK:-172.29.77}.12 ${HA_NETWORK:-172.29.77}.13
  REDIS_SENTINELS: ${HA_NETWORK:-172.29.77}.21 ${HA_NETWORK:-172.29.77}.22 ${HA_NETWORK:-172.29.77}.23
  REDISCLI_AUTH: ${REDIS_PASSWORD:-}
  REDIS_MAXMEMORY: ${REDIS_MAXMEMORY:-1gb}

x-server: &server
  image: ${REDIS_IMAGE:-redis:7.4-alpine}
  user: redis
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 20m, max-file: "5" }
  environment: *places
  depends_on:
    setup: { condition: service_completed_successfully }

x-node: &node
  <<: *server
  stop_grace_period: 1m
  healthcheck:
    test: redis-cli info replication | grep -qE 'role:master|master_link_status:up'
    interval: 3s
    start_period: 5m

x-sentinel: &sentinel
  <<: *server
  healthcheck:
    test: redis-cli -p 26379 sentinel ckquorum toolrelay | grep -q ^OK
    interval: 3s
    start_period: 5m

x-follower: &follower
  environment:
    TOOLRELAY_REDIS_URL: "${REDIS_PASSWORD:+redis+sentinel://:${REDIS_PASSWORD}@\
      sentinel-1,sentinel-2,sentinel-3/toolrelay/0?sentinel_password=${REDIS_PASSWORD}}"

x-mounts:
  - &scripts ./deploy/redis:/etc/toolrelay:ro
  - &cli ./deploy/redis/cli.sh:/usr/local/sbin/redis-cli:ro
  - &secrets redis-secrets:/secrets:ro

services:
  setup:
    environment:
      REDIS_URL: redis+sentinel://:PASSWORD@sentinel-1,sentinel-2,sentinel-3/toolrelay/0?sentinel_password=PASSWORD

  # The first primary. It keeps the volume, and so the data, that it had without this file.
  redis:
    user: redis
    init: true
    environment: *places
    command: sh /etc/toolrelay/node.sh ${HA_NETWORK:-172.29.77}.11
    volumes: [*scripts]
    networks: { default: { ipv4_address: "${HA_NETWORK:-172.29.77}.11" } }
    healthcheck:
      test: redis-cli info replication | grep -qE 'role:master|master_link_status:up'

  redis-2:
    <<: *node
    command: sh /etc/toolrelay/node.sh ${HA_NETWORK:-172.29.77}.12
    volumes: [*scripts, *cli, *secrets, "redis-2:/data"]
    networks: { default: { ipv4_address: "${HA_NETWORK:-172.29.77}.12" } }

  redis-3:
    <<: *node
    command: sh /etc/toolrelay/node.sh ${HA_NETWORK:-172.29.77}.13
    volumes: [*scripts, *cli, *secrets, "redis-3:/data"]
    networks: { default: { ipv4_address: "${HA_NETWORK:-172.29.77}.13" } }

  sentinel-1:
    <<: *sentinel
    command: sh /etc/toolrelay/sentinel.sh ${HA_NETWORK:-172.29.77}.21
    volumes: [*scripts, *cli, *secrets, "sentinel-1:/data"]
    networks: { default: { ipv4_address: "${HA_NETWORK:-172.29.77}.21" } }

  sentinel-2:
    <<: *sentinel
    command: sh /etc/toolrelay/sentinel.sh ${HA_NETWORK:-172.29.77}.22
    volumes: [*scripts, *cli, *secrets, "sentinel-2:/data"]
    networks: { default: { ipv4_address: "${HA_NETWORK:-172.29.77}.22" } }

  sentinel-3:
    <<: *sentinel
    command: sh /etc/toolrelay/sentinel.sh ${HA_NETWORK:-172.29.77}.23
    volumes: [*scripts, *cli, *secrets, "sentinel-3:/data"]
    networks: { default: { ipv4_address: "${HA_NETWORK:-172.29.77}.23" } }

  orchestrator:
    <<: *follower
    deploy: { replicas: 2 }

  worker: *follower
  worker-slow: *follower

networks:
  default:
    ipam:
      config:
        - subnet: ${HA_NETWORK:-172.29.77}.0/24
          gateway: ${HA_NETWORK:-172.29.77}.1
          ip_range: ${HA_NETWORK:-172.29.77}.128/25

volumes:
  redis-2:
  redis-3:
  sentinel-1:
  sentinel-2:
  sentinel-3:
