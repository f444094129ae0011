#!lua flags=no-writes
-- uses: keys

return redis.call('HVALS', keys.workers)
