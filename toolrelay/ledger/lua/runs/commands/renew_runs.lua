-- Extend the leases of an orchestrator's runs.
-- In:  runs, each [id, token]
-- Out: those whose token no longer holds

local Batch = require('batch')
local Deadlines = require('deadlines')
local Records = require('records')

return function(args)
  local lost = {}
  for _, held in ipairs(args.runs) do
    if (Records.load_run(held[1]) or {}).token == held[2] then
      Deadlines.set('run', held[1], Batch.now + Batch.lease)
    else
      table.insert(lost, held)
    end
  end
  return lost
end
