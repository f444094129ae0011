#!/bin/sh
# Starts a sentinel, which keeps what it learns in sentinel.conf in this folder.
#
#   sentinel.sh ADDRESS_OF_THIS_MACHINE
#
# The first address in REDIS_NODES is the first primary. REDISCLI_AUTH is the password.
set -eu
export REDISCLI_AUTH="${REDISCLI_AUTH:-$(cat /secrets/redis-password)}"

[ -s sentinel.conf ] || cat > sentinel.conf <<END
sentinel monitor toolrelay ${REDIS_NODES%% *} 6379 2
sentinel down-after-milliseconds toolrelay 3000
sentinel failover-timeout toolrelay 10000
END

# These are written at each start, so that a new password takes effect.
{
  grep -vE '^(requirepass|user default|sentinel (auth-pass|announce-ip)) ' sentinel.conf
  echo "requirepass $REDISCLI_AUTH"
  echo "sentinel auth-pass toolrelay $REDISCLI_AUTH"
  echo "sentinel announce-ip $1"
} > next.conf
mv next.conf sentinel.conf

exec redis-server sentinel.conf --sentinel
