-- A run and its sub-agents. A run stays in Redis until all the work below it has ended, so every
-- ancestor of a run that is under way can be loaded.

local Changes = require('changes')
local Records = require('records')

local Family = {}

-- For a `for` loop: each call above a run, nearest first, with that call's run.
function Family.above(run)
  return function()
    local call
    if run and run.attached then
      call, run = Records.parent_of(run)
    end
    return call, run
  end
end

function Family.top(run)
  for _, ancestor in Family.above(run) do
    run = ancestor
  end
  return run
end

-- A cancellation is on its way down to this run.
function Family.is_doomed(run)
  if not run.attached then
    return false
  end
  for call in Family.above(run) do
    if call.cancelling and not call.ended_at then
      return true
    end
  end
end

function Family.count_tree(run, change)
  local top = Family.top(run)
  top.tree = (top.tree or 0) + change
  Changes.save_run(top)
end

function Family.count_agents(run, change)
  local agents = (run.agents or 0) + change
  run.agents = agents > 0 and agents or nil
  Changes.save_run(run)
  Family.detach_if_done(run)
end

function Family.detach_if_done(run)
  if run.attached and Changes.is_done(run) then
    run.attached = nil
    local _, parent = Records.parent_of(run)
    if parent then
      Family.count_agents(parent, -1)
    end
  end
end

-- `amounts` has only whole numbers. The run's own usage is kept apart, by its orchestrator.
function Family.pass_usage_up(run, amounts)
  for _, ancestor in Family.above(run) do
    ancestor.agent_usage = ancestor.agent_usage or {}
    for name, amount in pairs(amounts) do
      ancestor.agent_usage[name] = (ancestor.agent_usage[name] or 0) + amount
    end
    Changes.save_run(ancestor)
  end
end

-- Tokens that a server did not report count towards the limits of a run and its ancestors.
function Family.count_estimate(run, tokens)
  run.estimated_tokens = (run.estimated_tokens or 0) + tokens
  for _, ancestor in Family.above(run) do
    ancestor.estimated_tokens = (ancestor.estimated_tokens or 0) + tokens
    Changes.save_run(ancestor)
  end
end

-- How many more tokens its ancestors' limits allow, or false if they have none.
function Family.tokens_left(run)
  local left = false
  for _, ancestor in Family.above(run) do
    if ancestor.token_limit then
      local used = ancestor.usage.total_tokens + ((ancestor.agent_usage or {}).total_tokens or 0)
      left = math.min(left or math.huge, ancestor.token_limit - used - (ancestor.estimated_tokens or 0))
    end
  end
  return left
end

return Family
