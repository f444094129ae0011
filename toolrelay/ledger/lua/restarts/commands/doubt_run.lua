-- Redis is behind, and the archive does not have the end of this run. So any of its calls that still
-- wait to start may have been made already. Those that are not idempotent end in doubt.
-- In:  id

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Restarts = require('restarts')
local Settle = require('settle')
local Unfinished = require('unfinished')

-- These end by themselves, and in doubt if nothing is heard of their work.
local HAS_STARTED = { completion = true, agent = true, thread = true }

local function is_idempotent(call, run)
  local policy = Db.decode(Db.call('HGET', Keys.run .. run.id, 'policy:' .. call.tool .. '@' .. call.version))
  return policy and policy.idempotent
end

local function doubt(call, run)
  local outcome = Settle.verdict('lost', 'redis_restored', 'Redis has lost its recent records, and this call may '
    .. 'have been made in that time. It was not run now. Do not try it again: say that a person must check it.')
  outcome.in_doubt = true
  if not call.fingerprint then
    Unfinished.know_by_text(call, run)
  end
  Settle.call(call, outcome)
end

return function(args)
  local run = Restarts.read().behind and Records.load_run(args.id) -- Another orchestrator may have finished.
  for iteration = 0, run and run.live > 0 and run.iterations or -1 do
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      local is_waiting = call and not call.ended_at and call.status ~= 'running' and not HAS_STARTED[call.waiting_for]
      if is_waiting and not is_idempotent(call, run) then
        doubt(call, run)
      end
    end
  end
end
