-- Redis is behind, and the archive does not have the end of this run. So any of its calls that still
-- wait to start may have been made already. Those that are not idempotent end in doubt.
-- In:  id

local Orphans = require('orphans')
local Records = require('records')
local Restarts = require('restarts')

-- These end by themselves, and in doubt if nothing is heard of their work.
local HAS_STARTED = { completion = true, agent = true, thread = true }

return function(args)
  local run = Restarts.read().behind and Records.load_run(args.id) -- Another orchestrator may have finished.
  for iteration = 0, run and run.live > 0 and run.iterations or -1 do
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      local is_waiting = call and not call.ended_at and call.status ~= 'running' and not HAS_STARTED[call.waiting_for]
      if is_waiting and not Orphans.is_idempotent(call, run) then
        Orphans.settle(call, run)
      end
    end
  end
end
