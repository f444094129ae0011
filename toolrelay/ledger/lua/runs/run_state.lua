-- The moves of a run that is under way.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Family = require('family')
local ModelBreakers = require('model_breakers')
local Index = require('index')
local Keys = require('keys')
local Lines = require('lines')
local Records = require('records')

local RunState = {}

-- Otherwise its next step only ends it: see ending_before_asking in decisions.py.
function RunState.needs_model(run)
  return run.model and not run.failure and not run.direct
end

function RunState.make_ready(run)
  if not run.ended_at and not run.token and not run.waiting_for then
    Lines.add(RunState.needs_model(run) and Keys.ready_runs or Keys.ready_endings, run, run.id, run.created_at)
    Batch.runs_became_ready = true
  end
end

function RunState.drop_lease(run)
  ModelBreakers.leave(run)
  run.token, run.notes = nil, nil
  Deadlines.clear('run', run.id)
  Changes.save_run(run)
end

-- A run's status says whether it waits for a person. Its clock stands still meanwhile, and also
-- while one of its sub-agents waits for one.
local function show_waits(run)
  local status = (run.awaiting or 0) > 0 and 'awaiting_approval' or (run.asked or 0) > 0 and 'awaiting_input'
  if (status or 'running') ~= run.status then
    Index.remove(Keys.run_index, run, { 'status:' .. run.status })
    Index.add(Keys.run_index, run, { status and 'status:' .. status or nil })
  end
  local was_stopped = run.clock_stopped or run.status == 'awaiting_approval'
  run.status = status or 'running'
  run.clock_stopped = (status or (run.awaiting_in_children or 0) > 0) and true or nil
  if run.time_left and run.clock_stopped and not was_stopped then
    local ends_at = Deadlines.get('timeout', run.id)
    run.time_left = ends_at and ends_at - Batch.now or run.time_left
    Deadlines.clear('timeout', run.id)
  elseif run.time_left and was_stopped and not run.clock_stopped then
    Deadlines.set('timeout', run.id, Batch.now + run.time_left)
  end
end

local function count(run, field, change)
  run[field] = (run[field] or 0) + change
  Changes.save_run(run)
  if not run.ended_at then
    show_waits(run)
    if change > 0 then
      Changes.signal(Keys.attention_signal, run.id)
    end
  end
end

-- A call has begun (1) or ceased (-1) to wait for a person. Every run that waits for it hears so.
function RunState.count_awaiting(call, change)
  local run = Records.run_of(call)
  if call.background then
    return
  end
  count(run, call.waiting_for == 'input' and 'asked' or 'awaiting', change)
  for above, ancestor in Family.above(run) do
    if above.background then
      break
    elseif change > 0 then
      Db.call('ZADD', Keys.awaiting .. ancestor.id, call.position, call.id)
      Changes.emit_call(above, 'call.child_awaiting', { awaiting_call_id = call.id })
    else
      Db.call('ZREM', Keys.awaiting .. ancestor.id, call.id)
    end
    count(ancestor, 'awaiting_in_children', change)
  end
end

return RunState
