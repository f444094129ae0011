-- Take runs out of the outbox, and out of Redis if the archive has them as they are now.
-- In:  runs, each { id, the version that was read, whether it was copied }
-- Out: how many of them it went through

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Purge = require('purge')
local Records = require('records')

local BUDGET = 500

return function(args)
  local budget = BUDGET
  Changes.flush()
  for i, read in ipairs(args.runs) do
    local id, version, copied = unpack(read)
    local run = Records.load_run(id)
    if run and run.retained and (run.version or 0) ~= version then
      Db.call('ZADD', Keys.outbox, Batch.now, id)
    elseif run and run.retained and copied and Db.call('EXISTS', Keys.tombstone .. id) == 0 then
      budget = budget - Purge.run(id, true)
    else
      Db.call('ZREM', Keys.outbox, id)
    end
    budget = budget - 1
    if budget <= 0 then
      return i
    end
  end
  return #args.runs
end
