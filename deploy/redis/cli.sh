#!/bin/sh
# redis-cli, with the password that deploy/setup.sh wrote. It is mounted ahead of the real one.
REDISCLI_AUTH=${REDISCLI_AUTH:-$(cat /secrets/redis-password)} PATH=/usr/local/bin:/usr/bin \
  exec redis-cli "$@"
