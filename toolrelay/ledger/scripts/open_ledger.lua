#!lua flags=allow-oom
-- In:  version
-- Out: the version of the format that this Redis holds
-- uses: base

return tonumber(redis.call('SET', keys.format, args.version, 'NX', 'GET')) or args.version
