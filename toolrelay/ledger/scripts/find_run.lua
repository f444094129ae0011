#!lua flags=no-writes
-- In:  key (an idempotency key's digest)
-- Out: the id of its run, and the digest of its request
-- uses: base

return redis.call('HMGET', keys.idempotency .. args.key, 'run', 'request')
