-- Redis is behind, and the archive has a later copy of this run, or has erased it. Take the run out of
-- Redis, with all that its calls hold, so that readers get the archive's copy.
-- In:  id

local Attempts = require('attempts')
local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Doubts = require('doubts')
local Ending = require('ending')
local Family = require('family')
local Keys = require('keys')
local Purge = require('purge')
local Records = require('records')
local Restarts = require('restarts')
local Settle = require('settle')

local function drop_call(call)
  local outcome = Settle.verdict('cancelled', 'cancelled', 'The archive has the true end of this call.')
  if call.status == 'running' then
    outcome.harmless = true
    Attempts.finish(call, outcome)
  elseif not call.ended_at then
    Settle.call(call, outcome)
  end
  if call.lingering then
    Attempts.stop_lingering(call)
  end
  if call.in_doubt and not call.duplicate_of then -- Whatever the archive says of it takes its place.
    Doubts.resolve(call, { happened = false, by = 'toolrelay' })
  end
end

-- Told that its sub-agent was cancelled, a model would ask for the same work again.
local function doubt_parent(run)
  local call = not run.ended_at and Records.parent_of(run)
  if call and call.waiting_for == 'agent' then
    local outcome = Settle.verdict('lost', 'redis_restored', "Redis has lost its record of the sub-agent's end.")
    Settle.cut_off(call, outcome, Records.last_attempt(call))
  end
end

return function(args)
  local run = Restarts.read().behind and Records.load_run(args.id) -- Another orchestrator may have finished.
  if not run then
    return
  end
  local usage = Batch.usage
  Batch.usage = {} -- The database has counted all this already.
  doubt_parent(run)
  for iteration = 0, run.iterations do
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      if call then
        drop_call(call)
      end
    end
  end
  if not run.ended_at then
    Ending.end_run(run, { status = 'cancelled' })
  end
  run.agents = nil
  Family.detach_if_done(run)
  Batch.usage = usage
  Db.call('SADD', Keys.forgotten, run.id)
  Changes.flush()
  Purge.run(run.id, 'archived')
end
