#!/bin/sh
# Starts Redis in this folder, as the primary or as a replica, whichever the sentinels say.
#
#   node.sh ADDRESS_OF_THIS_MACHINE
#
# REDIS_NODES and REDIS_SENTINELS list three addresses each. REDISCLI_AUTH is the password.
set -eu
export REDISCLI_AUTH="${REDISCLI_AUTH:-$(cat /secrets/redis-password)}"
me=$1

ask() { timeout 2 redis-cli "$@" 2>/dev/null || true; }

# The one that two sentinels agree on.
named_primary() {
  for sentinel in $REDIS_SENTINELS; do
    ask -h "$sentinel" -p 26379 sentinel get-master-addr-by-name toolrelay | head -n 1
  done | grep -E '^[0-9a-f.:]+$' | sort | uniq -d
}

# The second is a restored backup.
has_data() { [ -d appendonlydir ] || [ -f appendonly.aof ]; }

others_are_empty() {
  for node in $REDIS_NODES; do
    [ "$node" = "$me" ] || [ "$(ask -h "$node" dbsize)" = 0 ] || return 1
  done
}

set --
while :; do
  primary=$(named_primary)
  if [ -z "$primary" ]; then
    echo "Waiting for two sentinels to name the same primary."
  elif [ "$primary" != "$me" ]; then
    set -- --replicaof "$primary" 6379
    break
  elif has_data || others_are_empty; then
    break
  else
    # Were it to lead, its replicas would copy it and lose everything.
    echo "This primary has no data. Waiting for a failover, or to hear that the others have none."
  fi
  sleep 1
done

exec redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction \
  --maxmemory "${REDIS_MAXMEMORY:-1gb}" --requirepass "$REDISCLI_AUTH" --masterauth "$REDISCLI_AUTH" \
  --replica-announce-ip "$me" --repl-diskless-sync-delay 0 --repl-backlog-size 64mb "$@"
