-- In:  seconds
-- Out: how many runs Redis holds, how many of them began within that time, how many wait for the
--      archive, and for how many milliseconds the oldest of those has waited

local Batch = require('batch')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')

return function(args)
  local since = Index.position_at(Batch.now_us - args.seconds * 1e6)
  local oldest = tonumber(Db.call('ZRANGE', Keys.outbox, 0, 0, 'WITHSCORES')[2])
  return {
    Index.count(Keys.run_index, 'all'),
    Db.call('ZLEXCOUNT', Keys.run_index, '[all|' .. since, '(all}'),
    Db.call('ZCARD', Keys.outbox),
    math.max(Batch.now - (oldest or Batch.now), 0),
  }
end
