-- The one way in which a run ends.

local Agents = require('agents')
local Backlog = require('backlog')
local Batch = require('batch')
local Changes = require('changes')
local Deadlines = require('deadlines')
local Detaching = require('detaching')
local Family = require('family')
local Index = require('index')
local Keys = require('keys')
local Lines = require('lines')
local ModelWaits = require('model_waits')
local Records = require('records')
local RunState = require('run_state')
local Settle = require('settle')
local Unfinished = require('unfinished')
local Waiting = require('waiting')
local Webhooks = require('webhooks')

local Ending = {}

local MAX_READ_AT_ONCE = 500

-- A running call is only flagged: its worker stops it, and reports what became of it.
-- So is one in a state of a later format, which only a newer process knows how to end.
function Ending.cancel_call(call, why)
  if call.status == 'running' or Waiting.is_unknown(call) then
    call.cancelling = true
    Unfinished.follow(call, Records.run_of(call))
    Changes.save_call(call)
  elseif call.waiting_for == 'agent' then -- The sweep goes on from here, so a large tree holds up nothing.
    call.cancelling = true
    Waiting.park(call, 'agent', Batch.now)
  elseif call.waiting_for == 'completion' then
    local outcome = Settle.verdict('cancelled', 'cancelled', 'The call was cancelled while its job ran.')
    Settle.cut_off(call, outcome, Records.last_attempt(call))
  else
    Settle.call(call, Settle.verdict('cancelled', 'cancelled', why))
  end
end

-- A call that runs, or whose job, question or sub-agent is out, has started and is left to end.
local STARTED = { completion = true, input = true, agent = true }

local function is_yet_to_start(call)
  return not call.ended_at and call.status ~= 'running' and not STARTED[call.waiting_for]
end

local function cancel_unstarted(run, work)
  for iteration = run.iterations, 1, -1 do -- Operators' retries are under 0, and are not the run's.
    if run.live == 0 and not run.agents then
      break
    end
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      local child = call and call.ended_at and call.child_run_id and Records.load_run(call.child_run_id)
      work.read = work.read + 1
      if call and call.background and is_yet_to_start(call) then
        Ending.cancel_call(call, 'The run was cancelled before this call could be made.')
        work.cancelled = true
      elseif child and child.attached and work.read < MAX_READ_AT_ONCE then
        cancel_unstarted(child, work)
      elseif child and child.attached then
        Deadlines.set('unstarted', child.id, Batch.now)
        work.cancelled = true
      end
    end
  end
  return work
end

-- Cancel a run's background calls that have not started, and those that its ended sub-agents have
-- left. The sweep goes on with a large tree. Gives { read, cancelled }: how many calls, and whether any.
function Ending.cancel_unstarted(run)
  return cancel_unstarted(run, { read = 0 })
end

-- Their results go to the inbox first, since a call that is running ends only later.
local function cancel_detached(run)
  local calls = Detaching.under_way(run)
  for _, call in ipairs(calls) do
    Detaching.deliver(call, run)
  end
  for _, call in ipairs(calls) do
    if not call.ended_at then
      Ending.cancel_call(call, 'The run ended before this call could be made.')
    end
  end
end

-- `ending` is { status, stop_reason, output, output_is, answer_digest, error }.
-- A sub-agent's may have for_parent.
function Ending.end_run(run, ending)
  Index.remove(Keys.run_index, run, { 'open', 'status:' .. run.status })
  if run.asked_digest and ending.answer_digest then
    Index.remove(Keys.run_index, run, { Index.history_facet(run.asked_digest) })
    run.answer_digest = ending.answer_digest
    Index.add(Keys.run_index, run, { Index.history_facet(run.asked_digest, run.answer_digest) })
  end
  run.status, run.ended_at = ending.status, Batch.now
  run.stop_reason, run.error, run.output_is = ending.stop_reason, ending.error, ending.output_is
  Changes.of(run).fields.output = ending.output or Changes.of(run).fields.output -- A reply stays.
  Index.add(Keys.run_index, run, Index.ended_run_facets(run))
  RunState.drop_lease(run)
  Deadlines.clear('timeout', run.id)
  Lines.remove(Keys.ready_runs, run, run.id)
  Lines.remove(Keys.ready_endings, run, run.id)
  Backlog.count(run, -1)
  ModelWaits.unpark(run)
  run.tries, run.read, run.waiting_for = nil, nil, nil
  if run.parent_call_id then
    Family.count_tree(run, -1) -- Now, since the end of its last call detaches it from the tree.
  end

  if run.detached then
    cancel_detached(run)
  end
  if run.open > 0 then
    for key in Records.call_keys(run, run.iterations) do
      local call = Records.load_call(run.id .. '.' .. key)
      if call and not call.ended_at and not call.background then
        Ending.cancel_call(call, 'The run ended before this call could be made.')
      end
    end
  end

  Changes.emit(run, 'run.finished', {
    status = run.status,
    stop_reason = run.stop_reason,
    error_type = run.error and run.error.type,
  })
  if run.parent_call_id then
    Agents.report(run, ending.for_parent)
  else
    Webhooks.owe(run)
  end
  if run.status == 'cancelled' then
    Ending.cancel_unstarted(run)
  end
  Changes.increment(Keys.run_counts, run.status, 1)
  Changes.signal(Keys.attention_signal, run.id)
end

return Ending
