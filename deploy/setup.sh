#!/bin/sh
# The service `setup` in docker-compose.yml. It makes the secrets that .env does not set, once, and
# keeps them in secrets/, which no other service mounts. Each other folder is a volume that has only
# what one service needs. Workers get Redis's.
set -eu

# Through a new file, so that a running service never reads half of one.
write() { cat > "$1.new" && mv "$1.new" "$1"; }

random() {
  file=secrets/random-$1
  [ -s "$file" ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' | write "$file"
  cat "$file"
}

redis=${REDIS_PASSWORD:-$(random redis)}
postgres=${POSTGRES_PASSWORD:-$(random postgres)}
printf %s "$redis" | write redis-secrets/redis-password
printf %s "$postgres" | write postgres-secrets/postgres-password
printf %s "${GRAFANA_PASSWORD:-$(random grafana)}" | write grafana-secrets/grafana-password
echo "requirepass \"$redis\"" | write redis-secrets/redis.conf

key=
case $HAS_KEYS$(echo "${TOOLRELAY_ALLOW_ANONYMOUS:-}" | tr A-Z a-z) in
  yes* | true | t | y | on | 1) rm -f orchestrator-secrets/api-key prometheus-secrets/api-key ;;
  *)
    key=$(random api-key)
    echo "$key" | write orchestrator-secrets/api-key
    echo "$key" | write prometheus-secrets/api-key
    echo "Sign in to the dashboard with the key that this prints:"
    echo "  docker compose exec orchestrator cat /secrets/api-key"
    ;;
esac

echo "TOOLRELAY_REDIS_URL=${REDIS_URL:-redis://:PASSWORD@redis:6379/0}" |
  sed "s/PASSWORD/$(random redis)/g" | write redis-secrets/toolrelay.env
{
  cat redis-secrets/toolrelay.env
  echo "TOOLRELAY_DATABASE_URL=postgresql://toolrelay:$(random postgres)@postgres/toolrelay"
  [ -z "$key" ] || echo "TOOLRELAY_API_KEY=$key"
} | write orchestrator-secrets/toolrelay.env
