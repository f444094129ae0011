-- Out: for each queue its name, depth, running calls, the age of its oldest and the slots that batches save;
--      the workers; and the builds that are withdrawn

local Batch = require('batch')
local Builds = require('builds')
local Db = require('db')
local Keys = require('keys')
local Members = require('members')
local State = require('state')

return function()
  local rows = {}
  for i, queue in ipairs(Db.call('HKEYS', Keys.queues)) do
    local oldest = tonumber(Db.call('ZRANGE', Keys.ready .. queue, 0, 0, 'WITHSCORES')[2])
    rows[i] = {
      queue,
      Db.call('ZCARD', Keys.ready .. queue),
      tonumber(Db.call('HGET', Keys.running, queue)) or 0,
      Batch.now - math.min(oldest or Batch.now, Batch.now),
      math.floor((tonumber(Db.call('HGET', Keys.batched, queue)) or 0) / Members.PARTS_OF_A_SLOT),
    }
  end
  local withdrawn = {}
  for _, name in ipairs(State.names('builds')) do
    withdrawn[#withdrawn + 1] = (Builds.read(name) or {}).state == 'withdrawn' and name or nil
  end
  return { rows, Db.call('HVALS', Keys.workers), withdrawn }
end
