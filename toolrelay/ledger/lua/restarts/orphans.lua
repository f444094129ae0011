-- A run stays in Redis while any of its calls is under way. So if one comes back from the archive with
-- such a call, Redis has lost it, and nothing will ever end that call. It may have been made since.

local Backlog = require('backlog')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Settle = require('settle')
local Unfinished = require('unfinished')

local Orphans = {}

function Orphans.is_idempotent(call, run)
  local policy = Db.decode(Db.call('HGET', Keys.run .. run.id, 'policy:' .. call.tool .. '@' .. call.version))
  return policy and policy.idempotent
end

-- End a call whose recent past Redis has lost.
function Orphans.settle(call, run)
  local message = 'Redis has lost its recent records, and this call may have been made in that time.'
    .. ' It was not run now.'
  if Orphans.is_idempotent(call, run) then
    return Settle.call(call, Settle.verdict('lost', 'redis_restored', message))
  end
  local outcome = Settle.verdict('lost', 'redis_restored', message
    .. ' Do not try it again: say that a person must check it.')
  outcome.in_doubt = true
  if not call.fingerprint then
    Unfinished.know_by_text(call, run)
  end
  Settle.call(call, outcome)
end

-- For a run that has just been restored.
function Orphans.end_all(run)
  run.agents, run.sending = nil, nil
  for iteration = 0, (run.live > 0 or run.pending > (run.webhooks or 0)) and run.iterations or -1 do
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      if call and call.lingering then
        call.lingering, run.pending = nil, run.pending - 1
        Changes.save_call(call)
      end
      if call and not call.ended_at then
        -- It waits in none of this Redis's lines, and is in none of its counts.
        call.status, call.waiting_for = 'running', nil
        Backlog.count(run, 1)
        Orphans.settle(call, run)
      end
    end
  end
end

return Orphans
