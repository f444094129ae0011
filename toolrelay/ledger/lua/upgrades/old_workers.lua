-- What shows that workers of an earlier format still run. Every format stores these alike.

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

local OldWorkers = {}

-- The clock decides, since no orchestrator may be left to sweep a listing.
function OldWorkers.listed()
  local names = {}
  for _, name in ipairs(Db.call('HKEYS', Keys.workers)) do
    if (Deadlines.get('worker', name) or 0) > Batch.now then
      table.insert(names, name)
    end
  end
  return names
end

-- With those whose lease has run out.
function OldWorkers.count_running()
  local running = 0
  for _, count in ipairs(Db.call('HVALS', Keys.running)) do
    running = running + (tonumber(count) or 0)
  end
  return running
end

return OldWorkers
