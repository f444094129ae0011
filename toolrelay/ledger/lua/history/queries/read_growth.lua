-- Out: how many runs Redis holds, how many wait for the archive, and for how many milliseconds
--      the oldest of those has waited

local Batch = require('batch')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')

return function()
  local oldest = tonumber(Db.call('ZRANGE', Keys.outbox, 0, 0, 'WITHSCORES')[2])
  return {
    Index.count(Keys.run_index, 'all'),
    Db.call('ZCARD', Keys.outbox),
    math.max(Batch.now - (oldest or Batch.now), 0),
  }
end
