-- A call whose work is a run of its own. The call is parked until that run ends.

local Batch = require('batch')
local Changes = require('changes')
local Creating = require('creating')
local Db = require('db')
local Family = require('family')
local Keys = require('keys')
local Records = require('records')
local Settle = require('settle')
local Waiting = require('waiting')

local Agents = {}

local MAX_TREE = 1000
local CHECK_LEASES = 60
local INHERITED = {
  'tenant', 'customer', 'priority', 'secrets', 'retention', 'webhook_host',
  'conversation_id', 'scope', 'said', 'heard_at', 'spoke', 'unplaced',
}

-- The child's end settles the call. The deadline is only for a child whose record is lost.
function Agents.wait(call)
  Waiting.park(call, 'agent', Batch.now + CHECK_LEASES * Batch.lease)
end

-- `new` is as for `Creating.store`. What the child inherits is added here.
function Agents.start(call, new)
  local parent, child = Records.run_of(call), new.run
  if (Family.top(parent).tree or 0) + 1 >= MAX_TREE then
    return Settle.call(call, Settle.verdict('failed', 'too_many_agents',
      'The sub-agent was not started, since ' .. MAX_TREE .. ' runs are already working on this request.'))
  end
  for _, name in ipairs(INHERITED) do
    child[name] = parent[name]
  end
  local inherited = Db.call('HMGET', Keys.run .. parent.id, 'context', 'webhook_url', 'metadata')
  new.fields.context = inherited[1] or '{}'
  new.fields.webhook_url, new.fields.metadata = inherited[2] or nil, inherited[3] or nil
  child.parent_call_id, child.attached, call.child_run_id = call.id, true, child.id
  Creating.store(new)
  Family.count_agents(parent, 1)
  Family.count_tree(parent, 1)
  Agents.wait(call)
  Changes.emit_call(call, 'call.delegated', { child_run_id = child.id })
end

local function outcome_of(child)
  local caution = ' Its tools may already have had their effects.'
  if child.status == 'cancelled' then
    return Settle.verdict('cancelled', 'cancelled', 'The sub-agent was cancelled.' .. caution)
  elseif child.stop_reason == 'run_timeout' then
    return Settle.verdict('timed_out', 'run_timeout', 'The sub-agent did not finish in time.' .. caution)
  end
  local outcome = Settle.verdict('failed', 'agent_failed', 'The sub-agent failed.' .. caution)
  outcome.error = child.error or outcome.error
  return outcome
end

-- `outcome` is given where the child has an answer.
function Agents.report(child, outcome)
  local call = Records.parent_of(child)
  if call and call.waiting_for == 'agent' then
    Settle.call(call, outcome or outcome_of(child), Records.last_attempt(call))
  end
  Family.detach_if_done(child)
end

-- `child` is nil where its record is gone.
function Agents.give_up(call, child)
  local outcome = Settle.verdict('lost', 'damaged_record', "The sub-agent's record in Redis was damaged.")
  local parent = Records.run_of(call)
  if not child then
    Family.count_tree(parent, -1)
  end
  Family.count_agents(parent, -1)
  Settle.cut_off(call, outcome, Records.last_attempt(call))
end

return Agents
