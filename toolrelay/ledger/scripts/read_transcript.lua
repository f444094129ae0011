#!lua flags=no-writes
-- In:  id, tenant
-- Out: the transcript's fields
-- uses: records

return find_run() and redis.call('HGETALL', keys.transcript .. args.id) or not_found('run')
