-- Out: for each queue its name, depth, running calls and the age of its oldest; and the workers

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

return function()
  local rows = {}
  for i, queue in ipairs(Db.call('HKEYS', Keys.queues)) do
    local first = Db.call('ZRANGE', Keys.ready .. queue, 0, 0)[1]
    local oldest = first and Records.load_call(first)
    local lined_since = tonumber(Db.call('ZRANGE', Keys.lined .. queue, 0, 0, 'WITHSCORES')[2]) or Batch.now
    rows[i] = {
      queue,
      Db.call('ZCARD', Keys.ready .. queue) + Db.call('ZCARD', Keys.lined .. queue),
      tonumber(Db.call('HGET', Keys.running, queue)) or 0,
      Batch.now - math.min(oldest and oldest.queued_at or Batch.now, lined_since),
    }
  end
  return { rows, Db.call('HVALS', Keys.workers) }
end
